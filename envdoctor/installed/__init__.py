"""The installed stack: its interpreter, packages, compiled libraries and damaged files."""
