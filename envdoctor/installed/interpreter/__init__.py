"""Finds the interpreter to inspect, and asks it about itself."""
