"""A fault in envdoctor itself that cost one part of a check."""

from msgspec import Struct


class Crash(Struct, frozen=True):
    subject: str  # what was being checked
    error: str


def crash_of(subject: str, error: Exception) -> Crash:
    import traceback

    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    place = frame.f_code.co_filename.replace("\\", "/").rpartition("/envdoctor/")[2]
    return Crash(subject, f"{type(error).__name__}: {str(error)[:200]}, at {place}:{line}")
