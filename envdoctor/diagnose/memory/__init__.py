"""Whether a job fits in memory."""
