"""Removes private details from what may be posted. redactor.py is the entry point."""
