"""Findings about the job's own configs and model."""
