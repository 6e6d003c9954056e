"""The errors that envdoctor raises on purpose."""

from collections.abc import Iterable

_MOST_LISTED = 40


class EnvdoctorError(Exception):
    """envdoctor cannot do its job with what it was given. The message says why."""


class RefusedInputError(EnvdoctorError):
    """Input that ends a check: a file that is missing, binary or past a limit, or two jobs at once.

    Any other error in reading a job only leaves a gap in the check, and the stack is still judged.
    """


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> EnvdoctorError:
    """An error for a mistyped name, with the nearest real one or else all of them."""
    names = list(choices)
    message = f"unknown {kind} {name!r}."
    if nearest := nearest_name(name, names):
        message += f" Did you mean {nearest!r}?"
    elif len(names) <= _MOST_LISTED:
        message += f" Choose from: {', '.join(names)}."
    return EnvdoctorError(message)


def nearest_name(name: str, choices: Iterable[str]) -> str | None:
    """The choice that looks most like it in any letter case, or else the only one that it is part of."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    if similar := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return by_lower[similar[0]]
    containing = [choice for lower, choice in by_lower.items() if name.lower() in lower]
    return containing[0] if len(containing) == 1 else None
