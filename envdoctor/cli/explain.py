"""envdoctor explain"""

from typing import Annotated

from envdoctor.cli.options import Argument, FailOn, FailOnOption, Format, FormatOption
from envdoctor.cli.output import finish
from envdoctor.cli.request_options import PROBE_OPTIONS, takes_request
from envdoctor.pipeline.flow import run_explain
from envdoctor.pipeline.request import Request
from envdoctor.render.progress import live_progress
from envdoctor.runtime.overrun import at_most

Log = Annotated[str, Argument("LOG")]


@takes_request(without=PROBE_OPTIONS)
def explain(
    request: Request, log: Log, fail_on: FailOnOption = FailOn.error, output_format: FormatOption = Format.text
) -> None:
    """Find the root failure in a log, and give its cause and fix.

    LOG is a job's log, a cell's output or an issue thread; - for stdin. Versions and the launch line are read from the
    log itself; --from, --python, --job and --set add to them.
    """
    with at_most(request.timeout), live_progress() as progress:
        report = run_explain(log, request, progress)
    finish(report, output_format, fail_on)
