"""A job's log, a notebook's output or an issue thread, to its root failure."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from envdoctor.logs import clues, signs
from envdoctor.logs.cleaning import PROGRESS, Line, clean
from envdoctor.logs.excerpt import excerpt
from envdoctor.logs.frames import crash_stack, site_folder, unboxed
from envdoctor.logs.losses import bad_losses
from envdoctor.logs.root import Candidate, Standing, ranked
from envdoctor.logs.stream import telling_lines
from envdoctor.logs.tracebacks import Parser, Raised
from envdoctor.model.failure import Failure, Log
from envdoctor.runtime.files import Input, display_name

_OTHERS = 4


def read_log(path: Input, deadline: float = math.inf) -> Log:
    """Streams a file, or standard input for `-`."""
    return parse_log(telling_lines(path, deadline), display_name(path))


def parse_log(raw_lines: Iterable[str], source: str) -> Log:
    lines = clean(raw_lines)
    raised, prose = _parse(lines)
    log = Log(
        source=source,
        prose=tuple(line.text for line in prose if line.text != PROGRESS),
        commands=tuple(each.message[0] for each in raised if each.exception == "CalledProcessError" and each.message),
    )
    candidates = ranked(raised, [*signs.deaths(lines), *signs.fatal_messages(lines), *bad_losses(prose)], prose)
    if not candidates:
        message, whole = clues.bare_message(log.prose)
        return _with_failure(replace(log, clues=(whole,) if whole else ()), message)

    first, rest = candidates[0], candidates[1:]
    failure = first.failure
    if failure.exception == "Signal":
        failure = replace(failure, frames=crash_stack(lines) or failure.frames)
    own = [each for each in raised if each.first.writer == first.line.writer and each.last >= first.line.number]
    log = replace(
        log,
        survived=first.standing is Standing.SURVIVED,
        clues=(*_related(first, rest), *clues.said_near(first.line, prose)),
        others=tuple(each.failure for each in rest if _stands_alone(each, first))[:_OTHERS],
        site_folders=tuple(dict.fromkeys(filter(None, (site_folder(f) for each in own[:3] for f in each.frames)))),
    )
    return _with_failure(log, replace(failure, preceded_by=clues.lines_behind(failure, lines)))


def _with_failure(log: Log, failure: Failure | None) -> Log:
    return replace(log, failure=failure, excerpt=excerpt(failure)) if failure else log


def _parse(lines: Sequence[Line]) -> tuple[list[Raised], list[Line]]:
    """Ranks interleave, so each writer's lines are read by themselves."""
    by_writer: dict[str, list[Line]] = defaultdict(list)
    for line in lines:
        by_writer[line.writer].append(line)
    parsers = [Parser().read(unboxed(own)) for own in by_writer.values()]
    # A thread's stack, as faulthandler prints it, is no exception.
    stacks = {line.number + 1 for line in lines if "(most recent call first)" in line.text}
    raised = [each for parser in parsers for each in parser.raised if each.exception or each.first.number not in stacks]
    return sorted(raised, key=lambda each: each.first), sorted(line for parser in parsers for line in parser.prose)


def _related(first: Candidate, rest: Sequence[Candidate]) -> list[Failure]:
    """What may well be another face of the root failure."""
    kinds = {Standing.FATAL_MESSAGE, Standing.MENTIONED} | ({Standing.BAD_LOSS} & {first.standing})
    return [*first.handled[:_OTHERS], *[each.failure for each in rest if each.standing in kinds][:_OTHERS]]


def _stands_alone(other: Candidate, first: Candidate) -> bool:
    if other.standing in (Standing.BAD_LOSS, Standing.KILLED_FOR_A_REASON):
        return other.standing is not first.standing
    return other.standing is Standing.RAISED
