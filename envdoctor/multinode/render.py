"""The report of all a job's nodes, as text and as Markdown."""

from collections import Counter
from collections.abc import Iterator
from typing import TextIO

from envdoctor.diff.render import comparison_markdown, write_comparison
from envdoctor.model.environment import Environment
from envdoctor.model.lists import some_of
from envdoctor.model.nodes import NodeFinding, NodeGroup, NodesReport
from envdoctor.model.report import Report
from envdoctor.render.markdown import escaped, finding_lines
from envdoctor.render.page import Page, Styled
from envdoctor.render.summary import facts, ignored_sentence, verdict_line
from envdoctor.render.terminal import marked, write_facts, write_finding

_MOST_ROWS = 12  # of groups and of gaps; JSON has them all
_OF_NO_NODE = Report(
    envdoctor="", verdict="incomplete", environment=Environment(), job={}, job_sources={}, job_assumed=(),
    findings=(), probes=(), unchecked=(),
)  # fmt: skip


def write_nodes(report: NodesReport, stream: TextIO) -> None:
    page = Page(stream)
    write_facts(page, _facts(report))
    page.line()
    for status, line in _outcomes(report):
        page.line(marked(status, 11), line)
    if report.comparison.differences:
        page.line()
        write_comparison(report.comparison, stream)
    for finding in _problems(report):
        page.line()
        write_finding(page, finding, _report_with(finding, report))
        page.line("  On     ", _where(finding.nodes, report))
    if report.unchecked:
        page.line()
    for gap in report.unchecked[:_MOST_ROWS]:
        page.line(Styled("note     ", "bold"), gap)
    page.line()
    page.line(marked(report.verdict) + ": ", _summary(report), wrap=False)


def nodes_markdown(report: NodesReport) -> str:
    from envdoctor.redaction.redactor import redacted

    report = redacted(report)
    lines = [f"**envdoctor: {report.verdict}**: {escaped(_summary(report))}", ""]
    lines += [f"- **{status}** {escaped(line)}" for status, line in _outcomes(report)]
    lines += [f"- {escaped(line)}" for line in report.unchecked[:_MOST_ROWS]]
    if report.comparison.differences:
        lines += ["", comparison_markdown(report.comparison).rstrip()]
    for finding in _problems(report):
        lines += [
            *finding_lines(finding, _report_with(finding, report)),
            f"- On: {escaped(_where(finding.nodes, report))}",
        ]
    lines += ["", "| Environment | |", "| --- | --- |"]
    return "\n".join([*lines, *(f"| {label} | {escaped(value)} |" for label, value in _facts(report))]) + "\n"


def _facts(report: NodesReport) -> Iterator[tuple[str, str]]:
    if report.groups:
        yield "Facts of", _where(report.groups[0].nodes, report)
        yield from facts(report.groups[0].report)


def _outcomes(report: NodesReport) -> Iterator[tuple[str, str]]:
    groups = report.groups if len(report.groups) <= _MOST_ROWS else _worst_first(report.groups)[:_MOST_ROWS]
    for group in groups:
        yield group.report.verdict, f"{_where(group.nodes, report)}: {verdict_line(group.report)}"
    if rest := len(report.groups) - len(groups):
        yield "info", f"and {rest} more groups"
    for joint in report.together[:_MOST_ROWS]:
        yield joint.probe.status, f"{joint.probe.name} on {_where(joint.nodes, report)}: {joint.probe.detail[:300]}"


def _worst_first(groups: tuple[NodeGroup, ...]) -> list[NodeGroup]:
    return sorted(groups, key=lambda group: ("broken", "warnings", "incomplete", "ready").index(group.report.verdict))


def _problems(report: NodesReport) -> list[NodeFinding]:
    return [finding for finding in report.findings if finding.severity != "info"]


def _report_with(finding: NodeFinding, report: NodesReport) -> Report:
    """A fix is spelled for the interpreter of a node that needs it."""
    return next((group.report for group in report.groups if finding.nodes[0] in group.nodes), _OF_NO_NODE)


def _where(nodes: tuple[str, ...], report: NodesReport) -> str:
    return f"all {len(nodes)} nodes" if len(nodes) == len(report.nodes) > 1 else some_of(nodes)


def _summary(report: NodesReport) -> str:
    return _outcome(report) + ignored_sentence(report.ignored)


def _outcome(report: NodesReport) -> str:
    problems = _problems(report)
    if counts := Counter(finding.severity for finding in problems):
        worst = {name for each in problems if each.severity == problems[0].severity for name in each.nodes}
        found = ", ".join(f"{count} {severity}{'s' * (count > 1)}" for severity, count in counts.items())
        return f"{found}; look at {_where(tuple(name for name in report.nodes if name in worst), report)}."
    count = len(report.nodes)
    checked = f"{count} node{'s' * (count > 1)} checked"
    if report.unchecked:
        return f"nothing wrong so far. {report.unchecked[0]}."
    how = ", alone and together" if report.together else ""
    return f"{checked}{how}; your code and data were not run."
