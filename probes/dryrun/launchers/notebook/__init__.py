"""Runs a notebook's cells in one interpreter, without Jupyter or IPython."""
