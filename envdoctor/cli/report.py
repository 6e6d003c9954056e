"""envdoctor report"""

import sys
from typing import Annotated

from envdoctor.cli.options import FailOn, FailOnOption, Format, FormatOption, Many, Option
from envdoctor.cli.output import finish
from envdoctor.cli.request_options import takes_request
from envdoctor.pipeline.request import Request
from envdoctor.render.progress import live_progress
from envdoctor.runtime.overrun import at_most

Logs = Annotated[
    Many, Option("--log", metavar="LOG", help="A failed job's log, to explain and quote; - for stdin. Repeats.")
]


@takes_request()
def report(
    request: Request,
    logs: Logs = None,
    fail_on: FailOnOption = FailOn.error,
    output_format: FormatOption = Format.markdown,
) -> None:
    """Check, and write Markdown for a bug report, with private details taken out.

    Nothing is sent anywhere. Whoever gets the report can judge it with `envdoctor --from FILE`.
    """
    from envdoctor.bugreport.flow import run_report
    from envdoctor.bugreport.render import bug_report, bug_report_json

    with at_most(request.timeout), live_progress() as progress:
        bug = run_report(request, logs or (), progress)
    if output_format is Format.text:
        finish(bug.report, output_format, fail_on)
    sys.stdout.write(bug_report_json(bug) if output_format is Format.json else bug_report(bug))
    sys.exit(bug.report.exit_status(fail_on.value))
