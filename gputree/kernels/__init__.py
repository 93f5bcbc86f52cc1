"""The fused engine: Python compiled by Numba. Importing a module of this package loads Numba."""
