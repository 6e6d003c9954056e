"""Reads a job from its command, scripts and configs. Nothing that is read is run.

reader.py is the entry. It is slow to import, so a check without a job loads only paths.py and the package checks/.
"""
