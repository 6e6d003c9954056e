"""A report as text for a terminal or a log."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TextIO

from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.probe import ProbeResult
from envdoctor.model.report import Report
from envdoctor.render.commands import commands
from envdoctor.render.page import Page, Styled
from envdoctor.render.summary import evidence, facts, fix_line, not_exercised, verdict_line

_LONGEST_DETAIL = 130
# A terminal's own yellow, cyan and bold green fade on white. These middle tones stand out on black and on white.
_COLOURS = {
    **dict.fromkeys(["passed", "ready"], "color(28)"),
    **dict.fromkeys(["failed", "error", "broken"], "red"),
    **dict.fromkeys(["timeout", "warning", "warnings", "incomplete"], "color(136)"),
    **dict.fromkeys(["skipped", "info"], "color(32)"),
}


def marked(word: str, width: int = 0) -> Styled:
    return Styled(word, f"bold {_COLOURS[word]}") + " " * (width - len(word))


def write_report(report: Report, stream: TextIO, *, plain: bool = False) -> None:
    page = Page(stream, plain=plain)
    write_facts(page, facts(report))
    if report.probes:
        page.line()
        _write_probes(page, report.probes)
    for line in not_exercised(report):
        page.line(" " * 9, line, hang=2)
    problems = [finding for finding in report.findings if finding.severity != "info"]
    for finding in problems:
        page.line()
        write_finding(page, finding, report)
    _write_notes(page, report)
    page.line()
    if any(fix.install or fix.remove for finding in problems for fix in finding.fixes):
        page.line("", "`envdoctor fix`, with the same options, plans the smallest change of packages.")
    page.line(marked(report.verdict) + ": ", verdict_line(report), wrap=page.on_screen)


def write_facts(page: Page, rows: Iterable[tuple[str, str]]) -> None:
    for label, value in rows:
        page.line(Styled(f"{label:<11}", "bold"), value)


def _write_probes(page: Page, probes: Sequence[ProbeResult]) -> None:
    """Neighbours that were skipped for one reason share a row."""
    width = max([10, *(len(probe.name) for probe in probes)]) + 2
    for (status, detail), alike in groupby(probes, lambda probe: (probe.status, _shortened(probe.detail))):
        if status == "skipped":
            page.line(marked(status, 9), f"{', '.join(probe.name for probe in alike)}: {detail}")
            continue
        for probe in alike:
            took = "cached " if probe.cached else f"{probe.seconds:4.1f}s  "
            page.line(marked(status, 9) + f"{probe.name:<{width}}{probe.device:<7}{took}", detail)


def _shortened(detail: str) -> str:
    """At a word. The finding has all of it."""
    return detail if len(detail) <= _LONGEST_DETAIL else f"{detail[:_LONGEST_DETAIL].rsplit(' ', 1)[0]} ..."


def _write_notes(page: Page, report: Report) -> None:
    notes = [finding for finding in report.findings if finding.severity == "info"]
    gaps = report.unchecked if report.verdict == "broken" else report.unchecked[1:]  # else the last line has the first
    if notes or gaps:
        page.line()
    for note in notes:
        page.line(marked("info", 9), f"{_in_one_sentence(note)} [{note.id}]")
    for gap in gaps:
        page.line(Styled("note     ", "bold"), gap)


def _in_one_sentence(note: Finding) -> str:
    """A condition comes first, so that whoever it does not concern can stop reading."""
    if note.condition:
        return f"If {note.condition}: {note.title}"
    return f"{note.title}: {note.evidence[0]}" if note.evidence else note.title


def write_finding(page: Page, finding: Finding, report: Report) -> None:
    page.line(marked(finding.severity, 9), f"{finding.title} [{finding.id}, {finding.certainty}]", "bold")
    page.line("  Why    ", finding.explanation)
    if finding.condition:
        page.line("  If     ", finding.condition, hang=2)
    for index, seen in enumerate(evidence(finding)):
        page.line(" " * 9 if index else "  Seen   ", seen, hang=2)
    write_fixes(page, finding.fixes, report.environment)
    for source in finding.sources[:1]:
        page.line("  More   ", source)


def write_fixes(page: Page, fixes: Iterable[Fix], environment: Environment) -> None:
    for index, fix in enumerate(fixes):
        page.line("  Or     " if index else "  Fix    ", fix_line(fix))
        for command in commands(fix, environment):
            page.line(" " * 11, command, "bold", wrap=False)
