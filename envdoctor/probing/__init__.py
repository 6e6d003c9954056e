"""Chooses the probes for a job, runs them in workers and caches their results."""
