"""Numba kernels. Each releases Python's lock, takes many pictures at a call, and checks all sizes before its loops.

Inner loops count in unsigned numbers: Numba tests signed indices for wrapping round, and that stops vectorising.
"""
