"""Reads a job's log, a notebook's output or an issue thread into a `Log`. This is the package's entry point.

`stream` selects the lines, `cleaning` strips their prefixes, `own_output` drops envdoctor's own, `tracebacks`, `signs`
and `losses` find the failures, `root` ranks them, and `clues` collects what stands around the root.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from envdoctor.logs import clues, signs
from envdoctor.logs.cleaning import PROGRESS_BAR, LogLine, clean
from envdoctor.logs.frames import HEADER, crash_stack, site_folder, without_rich_boxes
from envdoctor.logs.losses import bad_losses
from envdoctor.logs.own_output import without_own_reports
from envdoctor.logs.root import FailureCandidate, FailureKind, rank_failures
from envdoctor.logs.stream import relevant_lines
from envdoctor.logs.tracebacks import LoggedException, TracebackParser
from envdoctor.model.failure import PSEUDO_EXCEPTIONS, Failure, Log
from envdoctor.runtime.files import Input, display_name

_MAX_OTHERS = 4  # failures of each sort that are kept beside the root
_EXCERPT_FRAMES = 12
_EXCERPT_MESSAGE_LINES = 12
_EXCERPT_LINE_LENGTH = 500


def read_log(path: Input, deadline: float = math.inf) -> Log:
    """Reads a log of any size from a file, or from standard input for `-`."""
    return parse_log(relevant_lines(path, deadline), display_name(path))


def parse_log(raw_lines: Iterable[str], source: str) -> Log:
    """Finds the root failure in these lines. `source` is what messages call the log."""
    lines = without_own_reports(clean(raw_lines))
    exceptions, prose = _split_tracebacks(lines)
    log = Log(
        source=source,
        prose=tuple(line.text for line in prose if line.text != PROGRESS_BAR),
        commands=tuple(
            error.message[0] for error in exceptions if error.exception == "CalledProcessError" and error.message
        ),
    )
    candidates = rank_failures(
        exceptions, [*signs.kills(lines), *signs.fatal_messages(lines), *bad_losses(prose)], prose
    )
    if not candidates:
        message, whole_text = clues.bare_message(log.prose)
        return _with_failure(replace(log, clues=(whole_text,) if whole_text else ()), message)

    root, *others = candidates
    failure = root.failure
    if failure.exception == "Signal":
        failure = replace(failure, frames=crash_stack(lines) or failure.frames)
    log = replace(
        log,
        survived=root.kind is FailureKind.SURVIVED,
        clues=(*_related_failures(root, others), *clues.complaints_near(root.line, prose)),
        others=tuple(other.failure for other in others if _is_independent(other, root))[:_MAX_OTHERS],
        site_folders=_site_folders(root, exceptions),
    )
    return _with_failure(log, replace(failure, preceded_by=clues.lines_naming_cause(failure, lines)))


def _with_failure(log: Log, failure: Failure | None) -> Log:
    return replace(log, failure=failure, excerpt=_excerpt(failure)) if failure else log


def _split_tracebacks(lines: Sequence[LogLine]) -> tuple[list[LoggedException], list[LogLine]]:
    """Returns the exceptions, and the lines outside them. Ranks interleave, so each writer is parsed separately."""
    by_writer: dict[str, list[LogLine]] = defaultdict(list)
    for line in lines:
        by_writer[line.writer].append(line)
    # A thread's stack, as faulthandler prints it, is not an exception.
    stack_starts = {line.number + 1 for line in lines if "(most recent call first)" in line.text}
    exceptions, prose = [], []
    for writer_lines in by_writer.values():
        parser = TracebackParser()
        parser.read(without_rich_boxes(writer_lines))
        exceptions += [
            error for error in parser.exceptions if error.exception or error.first.number not in stack_starts
        ]
        prose += parser.prose
    return sorted(exceptions, key=lambda error: error.first), sorted(prose)


def _related_failures(root: FailureCandidate, others: Sequence[FailureCandidate]) -> list[Failure]:
    """Returns the failures that may be other symptoms of the root's cause."""
    kinds = {FailureKind.FATAL_MESSAGE, FailureKind.MENTIONED}
    if root.kind is FailureKind.BAD_LOSS:
        kinds.add(FailureKind.BAD_LOSS)
    related = [other.failure for other in others if other.kind in kinds]
    return [*root.handled[:_MAX_OTHERS], *related[:_MAX_OTHERS]]


def _is_independent(other: FailureCandidate, root: FailureCandidate) -> bool:
    if other.kind in (FailureKind.BAD_LOSS, FailureKind.KILLED_BY_LIMIT):
        return other.kind is not root.kind
    return other.kind is FailureKind.RAISED


def _site_folders(root: FailureCandidate, exceptions: Sequence[LoggedException]) -> tuple[str, ...]:
    """Returns the site-packages folders in the root's traceback and in the next two from the same writer."""
    line = root.line
    tracebacks = [error for error in exceptions if error.first.writer == line.writer and error.last >= line.number]
    folders = (site_folder(frame) for error in tracebacks[:3] for frame in error.frames)
    return tuple(dict.fromkeys(filter(None, folders)))


def _excerpt(failure: Failure) -> str:
    """Formats a failure as a short traceback, which `parse_log` reads back as the same failure."""
    tracebacks = ["\n".join(_traceback_lines(link)) for link in reversed(failure.chain())]
    chain = "\n\nThe above exception was the direct cause of the following exception:\n\n".join(tracebacks)
    return "\n".join([*(line[:_EXCERPT_LINE_LENGTH] for line in failure.preceded_by[:3]), chain])


def _traceback_lines(failure: Failure) -> Iterator[str]:
    if failure.frames:
        yield f"{HEADER}:"
    if len(failure.frames) > _EXCERPT_FRAMES:
        yield f"  ... {len(failure.frames) - _EXCERPT_FRAMES} earlier frames ..."
    for frame in failure.frames[-_EXCERPT_FRAMES:]:
        path = f"site-packages/{frame.file}" if "/" in frame.file else frame.file
        yield f'  File "{path}", line {frame.line}, in {frame.function}'
    text = failure.message
    if failure.exception not in PSEUDO_EXCEPTIONS:
        text = f"{failure.exception}: {text}".removesuffix(": ")
    yield from (line[:_EXCERPT_LINE_LENGTH] for line in text.split("\n")[:_EXCERPT_MESSAGE_LINES])
