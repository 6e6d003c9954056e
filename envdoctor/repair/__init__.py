"""Findings, to the smallest verified change."""
