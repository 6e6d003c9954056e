"""One thing that is wrong, why, and the ways to cure it."""

from typing import Literal, get_args

from msgspec import Struct

from envdoctor.model.job import Value

Severity = Literal["error", "warning", "info"]
Certainty = Literal["confirmed", "known", "likely"]


class Fix(Struct, frozen=True, forbid_unknown_fields=True):
    summary: str
    install: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    reinstall: bool = False
    index_url: str | None = None
    set: dict[str, Value] = {}
    env: dict[str, str | None] = {}

    @property
    def packages_installed(self) -> frozenset[str]:
        return _names(self.install)

    @property
    def packages_changed(self) -> frozenset[str]:
        return _names((*self.install, *self.remove))


class Finding(Struct, frozen=True, kw_only=True):
    id: str
    severity: Severity
    certainty: Certainty
    title: str
    explanation: str
    evidence: tuple[str, ...] = ()
    fixes: tuple[Fix, ...] = ()  # alternatives, best first
    sources: tuple[str, ...] = ()
    also: tuple[str, ...] = ()  # ids of findings with the same cause, merged into this one


def severity_rank(severity: Severity) -> int:
    """Sort key: errors first."""
    return get_args(Severity).index(severity)


def worst(*severities: Severity) -> Severity:
    return min(severities, key=severity_rank)


def importance(finding: Finding) -> tuple[int, int]:
    """Sort key: the most important finding first."""
    return severity_rank(finding.severity), get_args(Certainty).index(finding.certainty)


def _names(requirements: tuple[str, ...]) -> frozenset[str]:
    # Slow to import, and `import envdoctor` loads this module.
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    return frozenset(canonicalize_name(Requirement(text).name) for text in requirements)
