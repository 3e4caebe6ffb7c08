"""Compile, cache, load and call the kernels, so that a warm process never imports Numba."""
