"""Finds the interpreter to inspect, and asks it about itself.

find.py serves --python and the default. launch.py finds the interpreter that a launch command would run.
"""
