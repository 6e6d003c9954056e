"""A report for a scheduler's log or a job's output: the reason first, and nothing that needs a terminal."""

import os
import platform

from envdoctor.model.finding import Finding
from envdoctor.model.report import Report
from envdoctor.render.commands import commands
from envdoctor.render.plain import printable
from envdoctor.render.summary import fix_line, ignored_lines, ignored_sentence, verdict_line

_LONGEST_REASON = 300


def node_name() -> str:
    return printable(os.environ.get("SLURMD_NODENAME") or platform.node())


def reason(finding: Finding) -> str:
    conditions = [f"if {finding.condition}"] if finding.condition else []
    seen = "; ".join([*conditions, *finding.evidence])
    line = printable(f"{finding.title}: {seen}" if seen else finding.title)
    return f"{line[:_LONGEST_REASON]}{'...' * (len(line) > _LONGEST_REASON)} [{finding.id}]"


def drain_line(fault: Finding) -> str:
    """Wrappers match its first words."""
    return f"envdoctor: node fault: {reason(fault)}\n"


def node_lines(report: Report) -> str:
    """What is wrong with a node that is not being drained: a line each, and none if it is healthy."""
    lines = [f"{each.severity}: {reason(each)}" for each in _problems(report)]
    lines += [f"ignored: {line}" for line in ignored_lines(report.ignored)]
    return "".join(f"envdoctor: {node_name()}: {line}\n" for line in lines)


def job_lines(report: Report, *, stopped: bool, brief: bool = False) -> str:
    """`brief` is one line, for a task whose sibling says the rest."""
    problems = _problems(report)
    outcome = "the job is stopped" if stopped else report.verdict
    summary = reason(problems[0]) + ignored_sentence(report.ignored) if problems else verdict_line(report)
    lines = [f"envdoctor: {node_name()}: {outcome}: {summary}"]
    if problems and not brief:
        lines += [f"Python: {report.environment.interpreter}"] if report.environment.interpreter else []
        for finding in problems:
            lines += [f"{finding.severity}: {finding.title} [{finding.id}]", f"Why: {finding.explanation}"]
            if finding.condition:
                lines.append(f"If: {finding.condition}")
            lines += [f"Seen: {evidence}" for evidence in finding.evidence]
            for index, fix in enumerate(finding.fixes):
                lines += [f"{'Or' if index else 'Fix'}: {fix_line(fix)}", *commands(fix, report.environment)]
    return "".join(f"{printable(line)}\n" for line in lines)


def _problems(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if finding.severity != "info"]
