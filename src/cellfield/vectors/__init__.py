"""Explicit vectors for kernels: the type, and the functions and random numbers on it."""
