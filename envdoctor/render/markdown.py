"""A report as GitHub Markdown."""

import re
from collections.abc import Iterable, Iterator

from envdoctor.model.finding import Finding
from envdoctor.model.report import Report
from envdoctor.render.commands import commands
from envdoctor.render.plain import printable
from envdoctor.render.summary import evidence, facts, fix_line, not_exercised, verdict_line


def markdown(report: Report) -> str:
    from envdoctor.redaction.redactor import redacted  # its patterns are slow to compile

    return "\n".join(_lines(redacted(report))) + "\n"


def escaped(text: str) -> str:
    # An underscore within a word opens no emphasis, and people copy and search for such names.
    text = re.sub(r"[\\`*\[\]<>|&~$#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", printable(text))
    return text.replace("@", "@<!-- -->")  # or GitHub would notify whoever has that name


def code(text: str) -> str:
    ticks = _longer_than_any_in(text)
    gap = " " * (len(ticks) > 1 or not text)  # keeps the text's own backticks apart from these
    return f"{ticks}{gap}{printable(text)}{gap}{ticks}"


def fenced(text: str, language: str = "text") -> Iterator[str]:
    fence = _longer_than_any_in(f"`` {text}")
    yield from (fence + language, *map(printable, text.split("\n")), fence)


def folded(summary: str, lines: Iterable[str]) -> Iterator[str]:
    yield from ("", f"<details><summary>{summary}</summary>", "", *lines, "", "</details>")


def _longer_than_any_in(text: str) -> str:
    return "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)


def _lines(report: Report) -> Iterator[str]:
    yield headline(report)
    for finding in report.findings:
        yield from finding_lines(finding, report)
    yield from ("", "| Environment | |", "| --- | --- |")
    yield from (f"| {label} | {escaped(value)} |" for label, value in facts(report))
    yield from (f"| Gap | {escaped(gap)} |" for gap in (*report.unchecked, *not_exercised(report)))
    if report.probes:
        yield from ("", *probe_table(report))


def headline(report: Report) -> str:
    return f"**envdoctor: {report.verdict}**: {escaped(verdict_line(report))}"


def probe_table(report: Report) -> Iterator[str]:
    yield from ("| Probe | Result | Device | Detail |", "| --- | --- | --- | --- |")
    yield from (f"| {p.name} | {p.status} | {p.device} | {escaped(p.detail)} |" for p in report.probes)


def finding_lines(finding: Finding, report: Report) -> Iterator[str]:
    yield from ("", f"**{finding.severity}**: {escaped(finding.title)} ({code(finding.id)}, {finding.certainty})", "")
    yield f"- Why: {escaped(finding.explanation)}"
    if finding.condition:
        yield f"- If: {escaped(finding.condition)}"
    yield from (f"- Seen: {escaped(seen)}" for seen in evidence(finding))
    for index, fix in enumerate(finding.fixes):
        lines = commands(fix, report.environment)
        yield f"- {'Or' if index else 'Fix'}: {' '.join([escaped(fix_line(fix)), *map(code, lines)])}"
    for source in finding.sources:
        is_link = re.fullmatch(r"https://[A-Za-z0-9_./#?=%~+-]+", source)
        yield f"- More: {f'<{source}>' if is_link else escaped(source)}"
