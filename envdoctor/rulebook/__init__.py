"""Loads, validates and evaluates the rules."""
