"""The joblib backend "shoal"."""
