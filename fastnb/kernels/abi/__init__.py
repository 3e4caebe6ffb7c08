"""The constants, structs and entry points that Python and the kernels share, without Numba."""
