"""Installed files: compiled packages, kernels and damage."""
