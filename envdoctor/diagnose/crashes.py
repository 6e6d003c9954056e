"""A check that crashes is reported as that, and the others stand."""

from collections.abc import Callable, Iterable

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.finding import Finding

ID = "check-crashed"


def guarded(subject: str, check: Callable[[], Iterable[Finding]]) -> list[Finding]:
    try:
        return list(check())
    except EnvdoctorError:
        raise
    except Exception as error:
        return [crash_finding(subject, error)]


def crash_finding(subject: str, error: Exception) -> Finding:
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = frame.filename.replace("\\", "/").rpartition("/envdoctor/")[2]
    return Finding(
        id=ID,
        severity="info",
        certainty="confirmed",
        title=f"envdoctor's check of {subject} crashed",
        explanation="This is a fault in envdoctor, not in your environment. Please report it.",
        evidence=(f"{type(error).__name__}: {str(error)[:200]}, at {place}:{frame.lineno}",),
    )


def crash_gaps(findings: Iterable[Finding]) -> list[str]:
    return [finding.title for finding in findings if finding.id == ID]
