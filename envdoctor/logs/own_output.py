"""Takes out of a job's log the report that `envdoctor prologue` or `envdoctor run` printed before the job ran."""

import re
from typing import get_args

from envdoctor.logs.cleaning import LogLine
from envdoctor.model.report import Verdict
from envdoctor.model.report_format import REPORT_PREFIX, DetailLabel

# A report that stopped the job has no verdict in this place. It stays in the log, since it is why the job failed.
_FIRST_LINE = re.compile(rf"{REPORT_PREFIX}\S*: (?:{'|'.join(get_args(Verdict))}): ")
_LATER_LINE = re.compile(
    rf"(?:Python|{'|'.join(get_args(DetailLabel))}): "
    r"|(?:error|warning): .* \[[a-z0-9][a-z0-9-]*\]$"
    # A fix's commands, and the comments among them.
    r"|(?:export|unset|set|if defined) .?[A-Z_]|(?:\S+ -m |uv )pip (?:un)?install |\S+ -m ensurepip$|# "
)


def without_own_reports(lines: list[LogLine]) -> list[LogLine]:
    """Returns the job's lines. A text that is only a report stays whole, since its evidence may quote an error."""
    kept: list[LogLine] = []
    writers_in_report: set[str] = set()
    for line in lines:
        if _FIRST_LINE.match(line.text):
            writers_in_report.add(line.writer)
        elif line.writer not in writers_in_report or not _LATER_LINE.match(line.text):
            writers_in_report.discard(line.writer)
            kept.append(line)
    if len(kept) == len(lines) or not any(line.text.strip(" `") for line in kept):
        return lines
    return [line._replace(number=number) for number, line in enumerate(kept)]
