"""Compiled kernels that travel in a pickle."""
