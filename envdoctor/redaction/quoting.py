"""Quotes a word for a shell, so that a redacted command can still be pasted."""

import shlex


def shell_quoted(word: str) -> str:
    """The word as `shlex.quote` gives it, but with the `~` of a redacted path outside the quotes, where it expands."""
    return f"~/{shlex.quote(word[2:])}" if word.startswith("~/") else shlex.quote(word)
