"""envdoctor check"""

from envdoctor.cli.options import FailOn, FailOnOption, Format, FormatOption
from envdoctor.cli.output import finish
from envdoctor.cli.request_options import takes_request
from envdoctor.pipeline.flow import run_check
from envdoctor.pipeline.request import Request
from envdoctor.render.progress import live_progress
from envdoctor.runtime.overrun import at_most


@takes_request()
def check(request: Request, fail_on: FailOnOption = FailOn.error, output_format: FormatOption = Format.text) -> None:
    """Find out whether a fine-tune will run here: look for known faults, then run tiny real fine-tunes (probes).

    Name your job with --job, --set or its launch command, which is read and never run. Exits 0 if no error is found,
    1 if one is, and 2 if it could not check. The word `check` may be left out.
    """
    with at_most(request.timeout), live_progress() as progress:
        report = run_check(request, progress)
    finish(report, output_format, fail_on)
