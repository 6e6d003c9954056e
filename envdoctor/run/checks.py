"""The check before a job, and the explanation after it. Each runs in a process of its own."""

import io
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from envdoctor.installed.interpreter.launch import launch_interpreter
from envdoctor.jobs.launch.command import command_start
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.report import Report
from envdoctor.pipeline.flow import run_check, run_explain
from envdoctor.pipeline.request import Request
from envdoctor.run.job_process import Ending
from envdoctor.runtime.files import STDIN, display_name


def check_before(request: Request, progress: Callable[[str], None]) -> tuple[Report, str | None]:
    """The report, and why it may be of another interpreter than the job's.

    Raises EnvdoctorError where nothing can be said of the job's own environment.
    """
    if request.python is not None or request.pastes:
        return run_check(request, progress), None
    choice = launch_interpreter(command_start(request.command), time.monotonic() + request.timeout)
    if choice.certainty == "unknown":
        raise EnvdoctorError(choice.advice)
    if choice.certainty == "known" and choice.reason is None:
        request = replace(request, python=choice.python)
    report = run_check(request, progress)
    if report.environment.interpreter is None:
        raise EnvdoctorError(choice.advice)
    return report, choice.reason if choice.certainty == "guess" else None


def explain_after(request: Request, interpreter: str | None, ending: Ending) -> Report:
    """`interpreter` is the one that was checked. Raises EnvdoctorError if the output tells of no failure."""
    output = ending.output
    if not 0 <= ending.status <= 128:  # a signal, or a shell's or srun's word of one
        output += f"\nThe job ended with exit status {ending.status}\n".encode()
    # An empty paste keeps the host's Python out of it, though a container's paths may be the same.
    pastes = () if interpreter else tuple(each for each in request.pastes if each != STDIN) or (os.devnull,)
    files = tuple(each for each in request.job_files if each != STDIN)
    request = replace(request, python=interpreter, pastes=pastes, job_files=files, probes=())
    # The check has said what could not be read. That must not cost the explanation.
    with suppress(EnvdoctorError):
        request = request.in_project(with_job=False)
        return _explained(output, request)
    request = replace(request, command=(), job_files=(), settings=())
    with suppress(EnvdoctorError):
        return _explained(output, request)
    return _explained(output, replace(request, rule_folders=()))


def _explained(output: bytes, request: Request) -> Report:
    sys.stdin = io.TextIOWrapper(io.BytesIO(output))
    report = run_explain(STDIN, request)

    def renamed(evidence: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(line.replace(f"in {display_name(STDIN)}", "in the job's output", 1) for line in evidence)

    return replace(report, findings=tuple(replace(each, evidence=renamed(each.evidence)) for each in report.findings))
