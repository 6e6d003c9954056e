"""Installed files that are missing, overwritten, doubled or shadowed."""
