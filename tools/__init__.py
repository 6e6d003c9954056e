"""Maintainers' commands, run from the repository's root as `python -m tools.NAME`. They are not shipped."""
