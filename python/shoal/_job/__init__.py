"""This process's place in its job, and what is built on its world group."""
