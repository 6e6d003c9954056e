"""Rewrites each fix before it is shown, so that following it breaks nothing that works."""
