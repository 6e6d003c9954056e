"""Rewrites each fix so that following it breaks nothing that works. The entry is `adviser.Adviser`."""
