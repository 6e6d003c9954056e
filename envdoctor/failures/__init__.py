"""Finds the cause of a failure, whether a probe or a log shows it."""
