"""Reads what a job's own scripts and settings need from the libraries."""
