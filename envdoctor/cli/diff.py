"""`envdoctor diff`, which compares environments."""

import sys
from typing import Annotated

import typer

from envdoctor.cli import options
from envdoctor.cli.help import Help
from envdoctor.cli.options import Format, read_project_request
from envdoctor.pipeline.request import DEFAULT_TIMEOUT
from envdoctor.render.json_report import json_text
from envdoctor.render.progress import live_progress
from envdoctor.runtime.signals import enforce_timeout

HELP = Help(
    usage="[OPTIONS] A B...",
    summary="Show why a job works in one environment and not another.",
    examples=(
        "diff mine.txt theirs.txt",
        "diff ~/envs/old ~/envs/new --set quantization=4bit",
        "diff reports/node*.json",
    ),
)

Inputs = Annotated[list[str], typer.Argument(metavar="A B...", hidden=True)]


def diff(
    context: typer.Context,
    inputs: Inputs,
    *,
    settings: options.Settings = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    no_cache: options.NoCache = False,
    rule_folders: options.RuleFolders = None,
    ignored: options.Ignored = None,
    output_format: options.FormatOption = Format.text,
    debug: options.Debug = False,
) -> None:
    """Show what differs between environments. Differences that change a finding come first.

    Each input is a saved report, a paste such as a pip freeze, an interpreter or an environment's folder. With many
    inputs, identical ones are grouped and the odd ones out are named. Exits 1 if anything differs.
    """
    from envdoctor.diff.flow import run_diff
    from envdoctor.diff.render import comparison_markdown, write_comparison

    request = read_project_request(context, with_job=False)
    with enforce_timeout(request.timeout), live_progress() as progress:
        comparison = run_diff(inputs, request, progress)
    if output_format is Format.text:
        write_comparison(comparison, sys.stdout)
    elif output_format is Format.json:
        sys.stdout.write(json_text(comparison))
    else:
        sys.stdout.write(comparison_markdown(comparison))
    sys.exit(1 if comparison.differences else 0)
