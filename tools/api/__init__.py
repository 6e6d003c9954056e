"""Regenerates rules/data/api/ from the published releases: `python -m tools.api --index URL`."""
