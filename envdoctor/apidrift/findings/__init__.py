"""Findings about API drift, their fixes, and explanations of the errors that it causes."""
