"""Differences between environments."""
