"""What the commands that end in a report have in common: the options that make a Request, and the printing."""

import inspect
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import typer

from envdoctor import _DEFAULT_TIMEOUT
from envdoctor.cli import options
from envdoctor.cli.options import FailOn, Format
from envdoctor.model.report import Report
from envdoctor.pipeline import Request
from envdoctor.render.json_report import json_text
from envdoctor.render.markdown import markdown
from envdoctor.render.terminal import write_report

Command = Callable[..., None]
PROBE_OPTIONS = ("no_probes", "probes", "require_gpu")


def _request(
    context: typer.Context,
    python: options.Python = None,
    pastes: options.Pastes = None,
    job_files: options.JobFiles = None,
    settings: options.Settings = None,
    no_probes: options.NoProbes = False,
    probes: options.Probes = None,
    require_gpu: options.RequireGpu = False,
    timeout: options.Timeout = _DEFAULT_TIMEOUT,
    no_cache: options.NoCache = False,
    rule_folders: options.RuleFolders = None,
    ignored: options.Ignored = None,
) -> Request:
    return Request(
        python=python,
        pastes=tuple(pastes or ()),
        job_files=tuple(job_files or ()),
        settings=tuple(settings or ()),
        no_probes=no_probes,
        probes=tuple(probes or ()),
        require_gpu=require_gpu,
        timeout=timeout,
        no_cache=no_cache,
        rule_folders=tuple(rule_folders or ()),
        ignored=tuple(ignored or ()),
        command=context.obj or (),
    )


def takes_request(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Gives a command check's options in place of its parameter `request`, which they fill.

    Typer learns a command's options from its signature alone, so that is what has to be shared.
    """

    def decorate(command: Command) -> Command:
        shared = {name: each for name, each in inspect.signature(_request).parameters.items() if name not in without}
        own = {name: each for name, each in inspect.signature(command).parameters.items() if name != "request"}

        def with_options(**given: Any) -> None:
            request = _request(**{name: given[name] for name in shared})
            command(request=request, **{name: given[name] for name in own})

        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (shared | own).values()]
        with_options.__name__, with_options.__doc__ = command.__name__, command.__doc__
        with_options.__annotations__ = {each.name: each.annotation for each in parameters}
        with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return with_options

    return decorate


def finish(report: Report, output_format: Format, fail_on: FailOn) -> NoReturn:
    """Print the report, and exit with its status."""
    if output_format is Format.text:
        write_report(report, sys.stdout)
    else:
        sys.stdout.write(json_text(report) if output_format is Format.json else markdown(report))
    raise typer.Exit(report.exit_status(fail_on.value))
