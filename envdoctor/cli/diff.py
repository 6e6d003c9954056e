"""envdoctor diff"""

import sys
from typing import Annotated

from envdoctor.cli.options import Argument, Format, FormatOption
from envdoctor.cli.request_options import PROBE_OPTIONS, takes_request
from envdoctor.pipeline.request import Request
from envdoctor.render.json_report import json_text
from envdoctor.render.progress import live_progress
from envdoctor.runtime.overrun import at_most

Inputs = Annotated[list[str], Argument("A B...")]


@takes_request(without=("python", "pastes", "job_files", *PROBE_OPTIONS))
def diff(request: Request, inputs: Inputs, output_format: FormatOption = Format.text) -> None:
    """Show what differs between environments, the differences that change a finding first.

    Each input is a report, a paste such as a pip freeze, an interpreter or an environment's folder. Many are grouped,
    and the odd ones out are named. Exits 1 if anything differs.
    """
    from envdoctor.diff.flow import run_diff
    from envdoctor.diff.render import comparison_markdown, write_comparison

    with at_most(request.timeout), live_progress() as progress:
        comparison = run_diff(inputs, request, progress)
    if output_format is Format.text:
        write_comparison(comparison, sys.stdout)
    elif output_format is Format.json:
        sys.stdout.write(json_text(comparison))
    else:
        sys.stdout.write(comparison_markdown(comparison))
    sys.exit(int(bool(comparison.differences)))
