"""Shortens training and evaluation, and takes every row through the job's preprocessing."""
