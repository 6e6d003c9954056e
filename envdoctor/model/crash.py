"""Contains envdoctor's own faults, so that one broken part of a check does not cost the others."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec import Struct

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.finding import Finding
from envdoctor.model.ids import CHECK_CRASHED

Result = TypeVar("Result")
Fallback = TypeVar("Fallback")

_LONGEST_MESSAGE = 200


class Crash(Struct, frozen=True):
    """An unexpected exception in one part of a check."""

    subject: str  # what was being checked
    error: str

    @property
    def finding(self) -> Finding:
        return Finding(
            id=CHECK_CRASHED,
            subjects=(self.subject,),
            severity="info",
            certainty="confirmed",
            title=f"envdoctor crashed while checking {self.subject}",
            explanation="This is a fault in envdoctor, not in your environment. "
            "Please report it, with the traceback that --debug prints.",
            evidence=(self.error,),
        )


class CrashGuard:
    """Runs parts of a check, and records the crashes among them. An EnvdoctorError is no crash, and passes through."""

    def __init__(self) -> None:
        self.crashes: tuple[Crash, ...] = ()

    def run(self, subject: str, work: Callable[[], Result], fallback: Fallback) -> Result | Fallback:
        """The result of `work`, or `fallback` if it crashes."""
        try:
            return work()
        except EnvdoctorError:
            raise
        except Exception as error:
            self._record(subject, error)
            return fallback

    def _record(self, subject: str, error: Exception) -> None:
        # Both are slow to import, and few checks crash.
        import logging
        import traceback

        logging.getLogger("envdoctor").debug("envdoctor crashed while checking %s", subject, exc_info=error)
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        file = frame.f_code.co_filename.replace("\\", "/").rpartition("/envdoctor/")[2]
        self.crashes += (Crash(subject, f"{type(error).__name__}: {str(error)[:_LONGEST_MESSAGE]}, at {file}:{line}"),)

    @property
    def findings(self) -> list[Finding]:
        return [crash.finding for crash in self.crashes]


def crash_gaps(findings: Iterable[Finding]) -> list[str]:
    """A gap for each crash among the findings: what crashed was not checked."""
    return [f"{finding.title}; --debug shows the traceback" for finding in findings if finding.id == CHECK_CRASHED]
