"""Reads YAML and JSON configs into settings."""
