"""The one error that envdoctor raises on purpose."""

from collections.abc import Iterable

_MOST_LISTED = 40


class EnvdoctorError(Exception):
    """envdoctor cannot do its job with what it was given. The message says why."""


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> EnvdoctorError:
    """An error for a mistyped name, with the nearest real one or else all of them."""
    import difflib

    names = list(choices)
    nearest = difflib.get_close_matches(name, names, n=1)
    choose = f" Choose from: {', '.join(names)}." * (len(names) <= _MOST_LISTED)
    return EnvdoctorError(f"unknown {kind} {name!r}." + (f" Did you mean {nearest[0]!r}?" if nearest else choose))
