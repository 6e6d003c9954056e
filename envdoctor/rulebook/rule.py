"""Forwards."""

from envdoctor.model.rule import Rules  # noqa: F401  # forward
