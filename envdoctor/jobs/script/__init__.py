"""Reads Python training scripts and notebooks into settings, from their syntax trees. reader.py is the entry."""
