"""Knows torch's releases and builds, and chooses the one that suits a driver and its GPUs."""
