"""The whole of diff: read or inspect each input, then compare them."""

import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from envdoctor.diff.comparable import Subject
from envdoctor.diff.differences import compare
from envdoctor.jobs.set_option import read_settings
from envdoctor.model.comparison import Comparison
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.finding import Finding
from envdoctor.model.ignoring import ignored_among, without_ignored
from envdoctor.model.job import Job
from envdoctor.pipeline.recorded import findings_of_versions
from envdoctor.pipeline.request import Request
from envdoctor.rulebook.loader import load_rules
from envdoctor.runtime.files import STDIN, display_name
from envdoctor.sources.reader import read_pastes

# By name, and not by the permission to run it: on some file systems every paste has that.
_INTERPRETER = re.compile(r"(?:python|pypy)[\d.]*t?(?:\.exe)?", re.IGNORECASE)


def run_diff(inputs: Sequence[str], request: Request, progress: Callable[[str], None] = lambda _: None) -> Comparison:
    if len(inputs) < 2:
        raise EnvdoctorError("diff needs at least two reports, pastes, interpreters or environment folders")
    if inputs.count(STDIN) > 1:
        raise EnvdoctorError("only one input can be standard input")
    deadline = time.monotonic() + request.timeout
    rules = load_rules(request.rule_folders, request.cache)
    settings = read_settings(request.settings)
    subjects = {}
    unread: list[str] = []
    for name, path in zip(_names(inputs), inputs, strict=True):
        if path != STDIN and (_INTERPRETER.fullmatch(Path(path).name) or Path(path).is_dir()):
            progress(f"Gathering facts of {name}")
            environment, job = _inspected(path, request, deadline)
        else:
            pasted = read_pastes([path])
            environment, job = pasted.environment, pasted.job
            unread += pasted.unread
        subjects[name] = Subject(environment, settings.over(job))

    judged: list[Finding] = []

    def judge(subject: Subject) -> list[Finding]:
        findings = findings_of_versions(subject.environment, subject.job, (), rules)
        judged.extend(findings)
        return without_ignored(findings, request.ignored)

    comparison = compare(subjects, judge)
    return replace(comparison, unchecked=tuple(unread), ignored=ignored_among(judged, request.ignores))


def _inspected(path: str, request: Request, deadline: float) -> Subject:
    from envdoctor.installed.interpreter.find import find_interpreter
    from envdoctor.pipeline.live import collect

    try:
        executable = find_interpreter(path)
    except EnvdoctorError as error:
        raise EnvdoctorError(str(error).removeprefix("--python ")) from None
    return Subject(collect(executable, deadline, request.cache), Job())


def _names(inputs: Sequence[str]) -> list[str]:
    """The shortest that tell the inputs apart: node07 for reports/node07.json or node07/report.json."""
    paths = [Path(display_name(each)) for each in inputs]
    stems = [path.stem if path.suffix in (".json", ".txt", ".md", ".log") else path.name for path in paths]
    for names in (stems, [path.name for path in paths], [path.parent.name for path in paths], list(inputs)):
        if all(names) and len(set(names)) == len(names):
            return names
    return [f"{each} ({number})" for number, each in enumerate(inputs, start=1)]
