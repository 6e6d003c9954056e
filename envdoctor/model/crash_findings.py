"""A check that crashes is reported as that, and the others stand."""

from collections.abc import Callable, Iterable

from envdoctor.model.crash import Crash, crash_of
from envdoctor.model.environment import Environment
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
    return _finding(crash_of(subject, error))


def collector_findings(environment: Environment) -> list[Finding]:
    return [_finding(crash) for crash in environment.crashes]


def _finding(crash: Crash) -> Finding:
    return Finding(
        id=ID,
        severity="info",
        certainty="confirmed",
        title=f"envdoctor's check of {crash.subject} crashed",
        explanation="This is a fault in envdoctor, not in your environment. Please report it.",
        evidence=(crash.error,),
    )


def crash_gaps(findings: Iterable[Finding]) -> list[str]:
    return [finding.title for finding in findings if finding.id == ID]
