"""Prints a report in the format that was asked for."""

import sys
from typing import NoReturn, TextIO

from envdoctor.cli.options import FailOn, Format
from envdoctor.model.report import Report


def print_report(report: Report, output_format: Format, stream: TextIO, *, offer_dry_run: bool = False) -> None:
    # Each renderer has imports of its own that the others need not wait for.
    if output_format is Format.text:
        from envdoctor.render.terminal import write_report

        write_report(report, stream, offer_dry_run=offer_dry_run)
    elif output_format is Format.json:
        from envdoctor.render.json_report import json_text

        stream.write(json_text(report))
    else:
        from envdoctor.render.markdown import markdown

        stream.write(markdown(report))
    stream.flush()


def exit_with_report(
    report: Report, output_format: Format, fail_on: FailOn, *, offer_dry_run: bool = False
) -> NoReturn:
    """Prints the report on standard output, and exits with its status."""
    print_report(report, output_format, sys.stdout, offer_dry_run=offer_dry_run)
    sys.exit(report.exit_status(fail_on.value))
