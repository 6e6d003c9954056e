"""The one home for processes, signals, threads, caches and files."""
