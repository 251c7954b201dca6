"""Preprocessing and the tensor fit, on arrays."""
