"""The fused engine: Python compiled by Numba, which nothing outside this folder imports.

The files at this level serve both devices.
"""
