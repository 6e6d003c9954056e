"""The job's own configs and model."""
