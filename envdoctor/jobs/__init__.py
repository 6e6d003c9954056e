"""Reads a job from its command, scripts and configs. Nothing that is read is run."""
