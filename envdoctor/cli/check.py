"""envdoctor check"""

from envdoctor.cli.options import FailOn, FailOnOption, Format, FormatOption
from envdoctor.cli.shared import finish, takes_request
from envdoctor.pipeline import Request, run_check
from envdoctor.render.progress import live_progress


@takes_request()
def check(request: Request, fail_on: FailOnOption = FailOn.error, output_format: FormatOption = Format.text) -> None:
    """Gather the facts, evaluate the rules and run tiny fine-tunes. The default command.

    End with `-- LAUNCH COMMAND` to check the job that the command would start. It is read, never run.
    """
    with live_progress() as progress:
        report = run_check(request, progress)
    finish(report, output_format, fail_on)
