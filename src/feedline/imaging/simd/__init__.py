"""Vector types and operations that the kernels need and Numba lacks."""
