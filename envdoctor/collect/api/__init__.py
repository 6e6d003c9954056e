"""Reads what libraries offer and need from their source, without running any of it."""
