"""Processes, signals, threads, caches and files."""
