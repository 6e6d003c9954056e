"""The check before a job and the explanation after it. Both change this process, so they are called apart."""

import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from envdoctor.cluster.job_process import Ending
from envdoctor.knowledge.files import STDIN, display_name
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.report import Report
from envdoctor.pipeline import run_check, run_explain
from envdoctor.read.command import COMMAND, other_environment, read_command
from envdoctor.read.launchers import reader_for
from envdoctor.request import Request


def check_before(request: Request, progress: Callable[[str], None]) -> Report:
    """Raises EnvdoctorError where nothing can be said of the job's own environment."""
    named = request.python is not None or bool(request.pastes)
    if not named and (chooser := other_environment(request.command)):
        raise EnvdoctorError(
            f"`{chooser}` chooses its environment; put `envdoctor run --` inside that, or name it with --python"
        )
    _take_on_variables(request)
    try:
        return run_check(request, progress)
    except EnvdoctorError as error:
        unread = f"the launch command was not read: {str(error).partition(' in `')[0]}"
    # What the options say, and the environment, can still be checked.
    python = request.python if named else _interpreter_of(request)
    report = run_check(replace(request, command=(), python=python), progress)
    if not named and python is None and report.environment.lacks("torch"):
        raise EnvdoctorError(f"its interpreter is not known, since {unread}")
    verdict = "incomplete" if report.verdict == "ready" else report.verdict
    return replace(report, verdict=verdict, unchecked=(unread.rstrip("."), *report.unchecked))


def _take_on_variables(request: Request) -> None:
    """Those of `env PYTHONPATH=src python train.py` count for the probes too."""
    with suppress(EnvdoctorError, ValueError):
        launch = read_command(request.command)
        if launch.source == COMMAND:
            os.environ.update({name: value for name, value in launch.variables.items() if "$" not in value})


def _interpreter_of(request: Request) -> str | None:
    from envdoctor.collect.launch_interpreter import launch_interpreter
    from envdoctor.read.launchers import Launch

    try:
        launch = read_command(request.command)
    except EnvdoctorError:  # such as `python -c`
        program = next(filter(reader_for, request.command), "")
        launch = Launch(source=COMMAND, launcher="python", program=program)
    return launch_interpreter(launch)


def explain_after(request: Request, interpreter: str | None, ending: Ending) -> Report:
    """`interpreter` is the one that was checked. Raises EnvdoctorError if the output tells of no failure."""
    output = ending.output
    if not 0 <= ending.status <= 128:  # a signal, or a shell's or srun's word of one
        output += f"\nThe job ended with exit status {ending.status}\n".encode()
    _take_on_variables(request)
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
