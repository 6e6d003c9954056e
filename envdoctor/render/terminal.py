"""A report as text for a terminal or a log."""

from collections.abc import Iterable
from typing import TextIO

from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.report import Report
from envdoctor.render.commands import commands
from envdoctor.render.page import Page, Styled
from envdoctor.render.summary import facts, fix_line, not_exercised, verdict_line

_LONGEST_DETAIL = 130
_STYLES = {
    **dict.fromkeys(["passed", "ready"], "green"),
    **dict.fromkeys(["failed", "error", "broken"], "red"),
    **dict.fromkeys(["timeout", "warning", "warnings", "incomplete"], "yellow"),
    **dict.fromkeys(["skipped", "info"], "cyan"),
}


def marked(word: str, width: int = 0) -> Styled:
    return Styled(word, f"bold {_STYLES[word]}") + " " * (width - len(word))


def write_report(report: Report, stream: TextIO) -> None:
    page = Page(stream)
    for label, value in facts(report):
        page.line(Styled(f"{label:<11}", "bold"), value)
    if report.probes:
        page.line()
    width = max([10, *(len(probe.name) for probe in report.probes)]) + 2
    for probe in report.probes:
        took = "cached " if probe.cached else f"{probe.seconds:4.1f}s  "
        ran = f"{probe.device:<7}{took}" if probe.status != "skipped" else " " * 14
        page.line(
            marked(probe.status, 9) + f"{probe.name:<{width}}{ran}",
            _shortened(probe.detail),
        )
    for line in not_exercised(report):
        page.line(" " * 9, line)
    for finding in report.findings:
        if finding.severity != "info":
            page.line()
            write_finding(page, finding, report)
    notes = [finding for finding in report.findings if finding.severity == "info"]
    # An incomplete verdict names the first gap itself, and beside an error gaps are only noise.
    unchecked = report.unchecked[1:] if report.verdict == "incomplete" else report.unchecked
    unchecked = () if report.verdict == "broken" else unchecked
    if notes or unchecked:
        page.line()
    for note in notes:
        page.line(marked("info", 9), f"{note.title}: {''.join(note.evidence[:1])} [{note.id}]")
    for gap in unchecked:
        page.line(Styled("note     ", "bold"), gap)
    page.line()
    if any(fix.install or fix.remove for each in report.findings if each.severity != "info" for fix in each.fixes):
        page.line("", "`envdoctor fix` plans the smallest change of packages that cures this.", wrap=False)
    page.line(marked(report.verdict) + ": ", verdict_line(report), wrap=False)


def _shortened(detail: str) -> str:
    return detail if len(detail) <= _LONGEST_DETAIL else f"{detail[:_LONGEST_DETAIL]}..."


def write_finding(page: Page, finding: Finding, report: Report) -> None:
    page.line(marked(finding.severity, 9), f"{finding.title} [{finding.id}, {finding.certainty}]", "bold")
    page.line("  Why    ", finding.explanation)
    for index, evidence in enumerate(finding.evidence):
        page.line(" " * 9 if index else "  Seen   ", evidence)
    write_fixes(page, finding.fixes, report.environment)
    for source in finding.sources[:1]:
        page.line("  More   ", source)


def write_fixes(page: Page, fixes: Iterable[Fix], environment: Environment) -> None:
    for index, fix in enumerate(fixes):
        page.line("  Or     " if index else "  Fix    ", fix_line(fix))
        for command in commands(fix, environment):
            page.line(" " * 11, command, "green", wrap=False)
