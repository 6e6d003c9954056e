"""The installed stack: its interpreter, packages, compiled libraries and damaged files.

There are two entry modules. collect.py gathers a live `Environment`, and checks.py judges one, live or pasted.
explain.py finds the causes of failures among its faults.

They load in every check, so they import the slow parts only when needed. collect.py takes the `Installation`
(installation.py) from the cache, and imports scan.py, which reads the files, only on a cache miss. checks.py imports
the code that words a finding only when there is a fault to report.
"""
