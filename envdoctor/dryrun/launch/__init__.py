"""Turns the user's command into one that runs here, with the hook in each of its Python processes."""
