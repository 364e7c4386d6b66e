"""Batches from a dataset that is a Python object with `__getitem__`. They need neither Numba nor torch."""
