"""Puts a toy with random weights in the place of each model that the job loads."""

from . import generation, hub, loading, slicing, widths

__all__ = ["generation", "hub", "loading", "slicing", "widths"]
