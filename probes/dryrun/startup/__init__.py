"""The folder that a dry run puts first on PYTHONPATH, so that Python runs its sitecustomize."""
