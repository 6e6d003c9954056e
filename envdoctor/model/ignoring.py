"""Findings that `--ignore` or the project's settings leave out. Each is still named in the report."""

from collections.abc import Collection, Iterable, Mapping

from envdoctor.model.errors import nearest_name
from envdoctor.model.failure import Log
from envdoctor.model.finding import Finding
from envdoctor.model.report import Ignored

Ignores = Mapping[str, str]  # a finding's id, and the option or file that ignores it


def without_ignored(findings: Iterable[Finding], ignored: Collection[str]) -> list[Finding]:
    return [finding for finding in findings if {finding.id, *finding.also}.isdisjoint(ignored)]


def ignored_among(findings: Iterable[Finding], ignores: Ignores) -> tuple[Ignored, ...]:
    found = (
        Ignored(finding.id, finding.severity, source)
        for finding in findings
        if (source := next((ignores[name] for name in (finding.id, *finding.also) if name in ignores), None))
    )
    return tuple(dict.fromkeys(found))


def ignored_failure_gaps(log: Log, explanation: Finding, ignores: Ignores) -> list[str]:
    """A gap if the explanation of a log's failure is ignored: the failure happened all the same."""
    if not ignored_among([explanation], ignores):
        return []
    failure = log.failure.root.headline if log.failure else explanation.title
    return [f"{log.source} shows a failure, and its finding is ignored: {failure}"]


def unknown_id_notes(ignored: Iterable[str], known: Collection[str]) -> list[str]:
    """A note for each id that no finding has. It is no error: one list may serve several releases and sites."""
    notes = []
    for name in dict.fromkeys(ignored):
        if name not in known:
            nearest = nearest_name(name, known)
            suggestion = f"; did you mean {nearest!r}?" if nearest else ""
            notes.append(f"no finding has the id {name!r}{suggestion}")
    return notes
