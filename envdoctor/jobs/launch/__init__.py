"""Reads launch commands: wrappers, launchers, flags and process counts."""
