"""Reads the files given with `--from`: saved reports, requirements files and pastes. reader.py is the entry point."""
