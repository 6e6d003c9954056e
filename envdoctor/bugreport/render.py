"""Markdown for a bug report: what is wrong, then what the libraries' issue templates ask for."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.bug_report import BugReport, Excerpt
from envdoctor.model.environment import Environment
from envdoctor.model.lists import some_of
from envdoctor.model.report import Report
from envdoctor.redaction.redactor import redacted
from envdoctor.render.json_report import ascii_json
from envdoctor.render.markdown import code, escaped, fenced, finding_lines, folded, headline, probe_table
from envdoctor.render.summary import facts, installed, not_exercised

_MOST_UNFOLDED_FINDINGS = 3
_MOST_UNFOLDED_LINES = 25
_LONGEST_ATTACHMENT = 12_000  # GitHub takes 65,536 characters in all
_WIDTH = 110


def bug_report(bug: BugReport) -> str:
    return "\n".join(_lines(redacted(bug))) + "\n"


def bug_report_json(bug: BugReport) -> str:
    """The report alone, less what the command and the logs show to be private."""
    return ascii_json(redacted(bug).report)


def _lines(bug: BugReport) -> Iterator[str]:
    report = bug.report
    yield headline(report)
    shown = [finding for finding in report.findings if finding.severity != "info"][:_MOST_UNFOLDED_FINDINGS]
    for finding in shown:
        yield from finding_lines(finding, report)
    if rest := [finding for finding in report.findings if finding not in shown]:
        lines = (line for finding in rest for line in finding_lines(finding, report))
        yield from folded(f"Other findings and notes: {len(rest)}", lines)
    yield from ("", "**System info**", "")
    yield from (f"- {label}: {escaped(value)}" for label, value in _system(report.environment) if value)
    yield from (f"- Job: {escaped(value)}" for label, value in facts(report) if label == "Job")
    if bug.launch:
        yield f"- Launch command: {code(_trimmed(bug.launch))}"
    yield from (f"- Gap: {escaped(gap)}" for gap in (*report.unchecked, *not_exercised(report)))
    yield from _failures(bug.excerpts)
    if report.probes:
        counts = Counter(probe.status for probe in report.probes)
        yield from folded(f"Probes: {', '.join(f'{n} {status}' for status, n in counts.items())}", probe_table(report))
    if bug.accelerate_config:
        yield from folded("Default config of accelerate", fenced(_trimmed(bug.accelerate_config), "yaml"))
    yield from folded("All packages and facts, for <code>envdoctor --from</code>", fenced(_saved(report), "json"))


def _failures(excerpts: Sequence[Excerpt]) -> Iterator[str]:
    """Only the first is shown unfolded. Together they take the room of two attachments."""
    named = sum(len(excerpt.logs) for excerpt in excerpts) > 1
    for index, excerpt in enumerate(excerpts):
        room = _LONGEST_ATTACHMENT // (len(excerpts) - 1 if index else 1)
        lines = [f"In {escaped(some_of(excerpt.logs))}:", ""] if named else []
        lines += fenced(_trimmed(excerpt.text, room))
        if index or len(lines) > _MOST_UNFOLDED_LINES:
            yield from folded("Another failure" if index else "Failure", lines)
        else:
            yield from ("", "**Failure**", "", *lines)


def _trimmed(text: str, room: int = _LONGEST_ATTACHMENT) -> str:
    half = room // 2 + 1
    return text.strip("\n") if len(text) <= room else f"{text[:half]}\n[...]\n{text[-half:]}"


def _system(environment: Environment) -> Iterator[tuple[str, str | None]]:
    """In the labels of the libraries' own reports, which --from reads even if the folded part is not copied."""
    glibc = environment.glibc and f"glibc {environment.glibc}"
    yield (
        "Platform",
        " ".join(filter(None, (environment.platform, environment.machine, glibc, "WSL" * environment.wsl))),
    )
    yield "Python version", environment.python
    yield "Interpreter", environment.interpreter
    for name in packages_with(Trait.IN_ENV_COMMANDS, Trait.IN_BUG_REPORT):
        yield f"{name} version", installed(name, environment)
    yield "Not installed", ", ".join(name for name in packages_with(Trait.IN_ENV_COMMANDS) if environment.lacks(name))
    if build := environment.torch_build:
        yield "CUDA used to build PyTorch", {"cuda": build.version, "cpu": "None"}.get(build.backend)
        yield "ROCM used to build PyTorch", build.version if build.backend == "rocm" else None
    for gpu, count in Counter(environment.gpus or ()).items():
        details = (
            gpu.compute_capability and f"capability {gpu.compute_capability}",
            gpu.memory_mib and f"{gpu.memory_mib} MiB",
        )
        described = ", ".join(map(str, filter(None, details)))
        yield "GPU", f"{count} x " * (count > 1) + gpu.name + f" ({described})" * bool(described)
    yield "GPU", "none" if environment.gpus == () else None
    ceiling = f", up to CUDA {environment.driver_cuda}" if environment.driver_cuda else ""
    yield "Nvidia driver version", environment.driver and environment.driver + ceiling
    yield "nvcc version", environment.nvcc
    yield "System RAM", f"{environment.host_memory_mib / 1024:.2f} GB" if environment.host_memory_mib else None
    yield "Variables", " ".join(f"{name}={value}" for name, value in (environment.variables or {}).items())


def _saved(report: Report) -> str:
    """A JSON report of the facts and the outcome. It breaks lines only between values, so it may be rewrapped."""
    blank = Environment()
    stated = {
        key: value for key, value in msgspec.structs.asdict(report.environment).items() if value != getattr(blank, key)
    }
    saved = {"schema": report.schema, "envdoctor": report.envdoctor, "environment": stated}
    saved |= {key: value for key in ("job", "job_sources", "job_assumed") if (value := getattr(report, key))}
    saved["verdict"] = report.verdict
    if problems := [each for each in report.findings if each.severity != "info"]:
        saved["findings"] = [{"id": each.id, "severity": each.severity, "title": each.title} for each in problems]
    if report.unchecked:
        saved["unchecked"] = report.unchecked
    text = json.dumps(msgspec.to_builtins(saved), indent=0, separators=(",", ":"))
    # Nothing is left that Markdown or HTML would act on or swallow, should the fence be lost.
    text = re.sub(r"[<>&`@]|(?<= ) ", lambda match: f"\\u{ord(match[0]):04x}", text)
    lines = [""]
    for piece in text.split("\n"):
        if lines[-1] and len(lines[-1]) + len(piece) > _WIDTH:
            lines.append("")
        lines[-1] += piece
    return "\n".join(lines)
