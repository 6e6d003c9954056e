"""envdoctor run"""

import sys
from functools import partial

from envdoctor.cli.options import FailOn, FailOnOption, Format, FormatOption
from envdoctor.cli.output import write
from envdoctor.cli.request_options import takes_request
from envdoctor.cli.streams import say
from envdoctor.model.report import Report
from envdoctor.pipeline.request import Request
from envdoctor.render.plain import printable
from envdoctor.render.progress import live_progress


@takes_request(project=False)
def run(request: Request, fail_on: FailOnOption = FailOn.error, output_format: FormatOption = Format.text) -> None:
    """Check a job, start it unless it would fail, and explain its failure: `envdoctor run -- torchrun train.py`.

    Output, signals and exit status are the job's own. Reports go to standard error, and a refusal exits 125.
    """
    from envdoctor.run.flow import Voice, launch

    voice = Voice(_say, live_progress, partial(_checked, output_format), partial(_explained, output_format))
    launch(request, fail_on.value, voice)


def _checked(output_format: Format, report: Report, refused: bool) -> None:
    from envdoctor.render.summary import verdict_line

    if output_format is Format.text and report.verdict in ("ready", "incomplete") and not refused:
        _say(f"{report.verdict}: {verdict_line(report)} ({report.environment.interpreter or '--from'})")
    else:  # a job that starts has standard output to itself
        stream = sys.stdout if refused and output_format is not Format.text else sys.stderr
        write(report, output_format, stream)
        stream.flush()


def _explained(output_format: Format, report: Report, ending: str) -> None:
    if output_format is not Format.json:
        _say(ending)
    write(report, output_format, sys.stderr)
    sys.stderr.flush()


def _say(message: str) -> None:
    say(printable(message))
