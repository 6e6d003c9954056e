"""envdoctor check"""

import sys

import typer

from envdoctor import _DEFAULT_TIMEOUT
from envdoctor.cli import options
from envdoctor.cli.options import FailOn, Format
from envdoctor.pipeline import Request, run_check
from envdoctor.render.json_report import json_text
from envdoctor.render.markdown import markdown
from envdoctor.render.progress import live_progress
from envdoctor.render.terminal import write_report


def check(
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
    fail_on: options.FailOnOption = FailOn.error,
    output_format: options.FormatOption = Format.text,
) -> None:
    """Gather the facts, evaluate the rules and run tiny fine-tunes. The default command.

    End with `-- LAUNCH COMMAND` to check the job that the command would start. It is read, never run.
    """
    request = Request(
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
    with live_progress() as progress:
        report = run_check(request, progress)
    if output_format is Format.text:
        write_report(report, sys.stdout)
    else:
        sys.stdout.write(json_text(report) if output_format is Format.json else markdown(report))
    raise typer.Exit(report.exit_status(fail_on.value))
