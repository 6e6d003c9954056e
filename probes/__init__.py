"""The probes, one in each file here. They run in the inspected interpreter: Python 3.8 syntax, and no envdoctor import.

A probe defines `PROBE`, which says when it runs, and `run(trial)`, which returns one line for the report.
"""
