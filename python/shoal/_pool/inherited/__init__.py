"""Gives a pool's workers on other nodes what a fork would have given them."""
