"""The process pool. The core schedules and supervises; this pickles, and gives it its faces."""
