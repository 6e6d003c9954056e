"""Removes private text from anything that may be posted."""
