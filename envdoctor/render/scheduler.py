"""Writes a report for a scheduler's log or a job's output: the reason first, and nothing that needs a terminal."""

import os
import platform
from collections.abc import Iterator

from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, errors_and_warnings
from envdoctor.model.report import Report
from envdoctor.model.report_format import REPORT_PREFIX
from envdoctor.render.commands import commands
from envdoctor.render.summary import fix_line, ignored_lines, ignored_sentence, labelled_fixes, verdict_line
from envdoctor.runtime.plain import printable

_LONGEST_REASON = 300


def drain_line(fault: Finding) -> str:
    """The reason for draining a node. Sites' scripts match its first words."""
    return f"envdoctor: node fault: {_reason(fault)}\n"


def node_lines(report: Report) -> str:
    """A line for each problem of a node that is not being drained. A healthy node has none."""
    lines = [f"{finding.severity}: {_reason(finding)}" for finding in errors_and_warnings(report.findings)]
    lines += [f"ignored: {line}" for line in ignored_lines(report.ignored)]
    return "".join(f"{REPORT_PREFIX}{_node_name()}: {line}\n" for line in lines)


def job_lines(report: Report, *, stopped: bool, brief: bool = False) -> str:
    """The report for a job's own output. `brief` gives only the first line, where another task prints the rest."""
    problems = errors_and_warnings(report.findings)
    outcome = "the job is stopped" if stopped else report.verdict
    summary = _reason(problems[0]) + ignored_sentence(report.ignored) if problems else verdict_line(report)
    lines = [f"{REPORT_PREFIX}{_node_name()}: {outcome}: {summary}"]
    if problems and not brief:
        if report.environment.interpreter:
            lines.append(f"Python: {report.environment.interpreter}")
        for finding in problems:
            lines += _finding_lines(finding, report.environment)
    return "".join(f"{printable(line)}\n" for line in lines)


def _finding_lines(finding: Finding, environment: Environment) -> Iterator[str]:
    yield f"{finding.severity}: {finding.title} [{finding.id}]"
    yield f"Why: {finding.explanation}"
    if finding.condition:
        yield f"If: {finding.condition}"
    for line in finding.evidence:
        yield f"Seen: {line}"
    for label, fix in labelled_fixes(finding.fixes):
        yield f"{label}: {fix_line(fix)}"
        yield from commands(fix, environment)


def _reason(finding: Finding) -> str:
    """A finding in one line of limited length, which ends in its id."""
    details = list(finding.evidence)
    if finding.condition:
        details.insert(0, f"if {finding.condition}")
    line = printable(f"{finding.title}: {'; '.join(details)}" if details else finding.title)
    if len(line) > _LONGEST_REASON:
        line = f"{line[:_LONGEST_REASON]}..."
    return f"{line} [{finding.id}]"


def _node_name() -> str:
    return printable(os.environ.get("SLURMD_NODENAME") or platform.node())
