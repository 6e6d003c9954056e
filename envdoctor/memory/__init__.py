"""Estimates whether a job fits in GPU and host memory. The entry is `checks`."""
