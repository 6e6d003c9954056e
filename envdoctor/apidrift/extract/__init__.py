"""Reads what a library defines and uses from its source, without running it."""
