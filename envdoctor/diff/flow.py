"""The steps of `envdoctor diff`: read or inspect each input, then compare them."""

import re
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from envdoctor.diff.comparable import DiffInput
from envdoctor.diff.differences import compare
from envdoctor.facts import parse_set_options
from envdoctor.model.comparison import Comparison
from envdoctor.model.crash import crash_gaps
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.finding import Finding
from envdoctor.model.ignoring import ignored_among, without_ignored
from envdoctor.model.job import Job
from envdoctor.pipeline.recorded import findings_of_versions
from envdoctor.pipeline.request import Progress, Request
from envdoctor.rulebook.loader import load_rules
from envdoctor.runtime.files import STDIN, display_name
from envdoctor.sources.reader import read_pastes

# An interpreter is recognised by its name. On some file systems every file is executable, including a paste.
_INTERPRETER = re.compile(r"(?:python|pypy)[\d.]*t?(?:\.exe)?", re.IGNORECASE)


def run_diff(paths: Sequence[str], request: Request, progress: Progress = lambda _: None) -> Comparison:
    """Compares reports, pastes, interpreters and environment folders."""
    if len(paths) < 2:
        raise EnvdoctorError("diff needs at least two reports, pastes, interpreters or environment folders")
    if paths.count(STDIN) > 1:
        raise EnvdoctorError("only one input can be standard input")
    deadline = time.monotonic() + request.timeout
    rules = load_rules(request.rule_folders, request.cache)
    settings = parse_set_options(request.settings)
    inputs = {}
    unread: list[str] = []
    for name, path in zip(_short_names(paths), paths, strict=True):
        if path != STDIN and (_INTERPRETER.fullmatch(Path(path).name) or Path(path).is_dir()):
            progress(f"Inspecting {name}")
            environment, job = _inspect_interpreter(path, request, deadline)
        else:
            pasted = read_pastes([path])
            environment, job = pasted.environment, pasted.job
            unread += pasted.unread
        inputs[name] = DiffInput(environment, settings.over(job))

    all_findings: list[Finding] = []  # with the ignored ones, which the report names

    def check(diff_input: DiffInput) -> list[Finding]:
        findings = findings_of_versions(diff_input.environment, diff_input.job, (), rules)
        all_findings.extend(findings)
        return without_ignored(findings, request.ignored)

    comparison = compare(inputs, check)
    gaps = dict.fromkeys([*unread, *crash_gaps(without_ignored(all_findings, request.ignored))])
    return replace(comparison, unchecked=tuple(gaps), ignored=ignored_among(all_findings, request.ignores))


def _inspect_interpreter(path: str, request: Request, deadline: float) -> DiffInput:
    from envdoctor.installed.collect import collect_environment
    from envdoctor.installed.interpreter.find import find_interpreter

    executable = find_interpreter(path, option=None)
    return DiffInput(collect_environment(executable, deadline, request.cache), Job())


def _short_names(inputs: Sequence[str]) -> list[str]:
    """Returns the shortest names that tell the inputs apart: node07 for reports/node07.json or node07/report.json."""
    paths = [Path(display_name(given)) for given in inputs]
    stems = [path.stem if path.suffix in (".json", ".txt", ".md", ".log") else path.name for path in paths]
    for names in (stems, [path.name for path in paths], [path.parent.name for path in paths], list(inputs)):
        if all(names) and len(set(names)) == len(names):
            return names
    return [f"{given} ({number})" for number, given in enumerate(inputs, start=1)]
