"""Reads Python training scripts and notebooks into settings."""
