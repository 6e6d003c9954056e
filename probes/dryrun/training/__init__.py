"""Shortens training and evaluation, and takes every row through the job's preprocessing.

A short job runs whole. A long one is fast-forwarded: see pace.py.
"""

from . import lightning, loaders, model_limits, output_size, passes, preprocessing, saving, shards, trainer, user_code  # noqa: F401
