"""Keeps a dry run from changing files, uploading, or leaving processes behind."""
