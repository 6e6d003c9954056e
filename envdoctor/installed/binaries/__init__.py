"""Compiled packages that cannot load beside this torch, NumPy or C library."""
