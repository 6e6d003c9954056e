"""Evaluates rules: their conditions, symptoms and examples."""
