"""Finds the root failure in a job's log, a notebook's output or an issue thread."""
