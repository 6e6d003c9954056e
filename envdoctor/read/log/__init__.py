"""A job's log, a notebook's output or an issue thread, to its root failure."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from envdoctor.knowledge.files import display_name
from envdoctor.model.failure import Failure, Log
from envdoctor.read.log import root, signs
from envdoctor.read.log.cleaning import PROGRESS, Line, clean
from envdoctor.read.log.excerpt import excerpt
from envdoctor.read.log.frames import frame_in, shortened, site_folder, unboxed
from envdoctor.read.log.losses import METRIC, bad_losses
from envdoctor.read.log.root import Candidate, Standing
from envdoctor.read.log.stream import telling_lines
from envdoctor.read.log.tracebacks import LONGEST_MESSAGE, Parser, Raised

_BARE_LINES = 40  # a longer text without a known sign of failure is a log of a job that did not fail
_NEARBY = 10
_OTHERS = 4
_SIGNS_READ = 500


def read_log(path: str, deadline: float = math.inf) -> Log:
    """Streams a file, or standard input for `-`."""
    return parse_log(telling_lines(path, deadline), display_name(path))


def parse_log(raw_lines: Iterable[str], source: str) -> Log:
    lines = clean(raw_lines)
    raised, prose = _parse(lines)
    stacks = {line.number for line in lines if "(most recent call first)" in line.text}
    raised = [each for each in raised if each.exception or each.first.number - 1 not in stacks]
    found = [*signs.deaths(lines), *bad_losses(prose)]
    found += [each for _, each in zip(range(_SIGNS_READ), signs.fatal_messages(lines), strict=False)]
    candidates = root.ranked([*root.of_exceptions(raised, prose), *(root.of_sign(*each) for each in found)])
    log = Log(
        source=source,
        prose=tuple(line.text for line in prose if line.text != PROGRESS),
        commands=tuple(each.message[0] for each in raised if each.exception == "CalledProcessError" and each.message),
    )
    if not candidates:
        return _bare(log)
    first, rest = candidates[0], candidates[1:]
    failure = first.failure
    if failure.exception == "Signal":
        failure = replace(failure, frames=_crash_stack(lines).frames)
    failure = replace(failure, preceded_by=signs.lines_behind(failure, lines))
    own = [each for each in raised if each.first.writer == first.line.writer and each.last >= first.line.number]
    return replace(
        log,
        failure=failure,
        excerpt=excerpt(failure),
        survived=first.standing is Standing.SURVIVED,
        clues=_clues(first, rest, prose),
        others=tuple(each.failure for each in rest if _stands_alone(each, first))[:_OTHERS],
        site_folders=tuple(dict.fromkeys(filter(None, (site_folder(f) for each in own[:3] for f in each.frames)))),
    )


def _parse(lines: Sequence[Line]) -> tuple[list[Raised], list[Line]]:
    """Ranks interleave, so each writer's lines are read by themselves."""
    by_writer: dict[str, list[Line]] = defaultdict(list)
    for line in lines:
        by_writer[line.writer].append(line)
    parsers = [Parser().read(unboxed(own)) for own in by_writer.values()]
    raised = sorted((each for parser in parsers for each in parser.raised), key=lambda each: each.first.number)
    return raised, sorted(line for parser in parsers for line in parser.prose)


def _bare(log: Log) -> Log:
    """A short text may be an error message by itself. If it does not sound like one, a rule may still know it."""
    words = [line.strip() for line in log.prose if line.strip(" `")]
    if not 0 < len(words) <= _BARE_LINES or any(METRIC.search(line) for line in words):
        return log
    start = next((index for index, line in enumerate(words) if signs.complains(line)), None)
    whole = Failure("", "\n".join(words)[:LONGEST_MESSAGE])
    if start is None:
        return replace(log, clues=(whole,))
    failure = Failure("", "\n".join(words[start:])[:LONGEST_MESSAGE])
    return replace(log, failure=failure, excerpt=excerpt(failure), clues=(whole,) * bool(start))


def _crash_stack(lines: Sequence[Line]) -> Failure:
    """What faulthandler printed for the thread that crashed, innermost first."""
    heads = [
        line for line in lines if re.search(r"(?:Current thread \w+|Stack).{0,40} \(most recent call first", line.text)
    ]
    frames = []
    for line in lines[heads[0].number + 1 :] if heads else ():
        if line.writer == heads[0].writer:
            if not (frame := frame_in(line.text)):
                break
            frames.append(frame)
    return Failure("", "", shortened(reversed(frames[:200])))


def _clues(first: Candidate, rest: Sequence[Candidate], prose: Sequence[Line]) -> tuple[Failure, ...]:
    related = (
        Standing.FATAL_MESSAGE,
        Standing.MENTIONED,
        first.standing if first.standing is Standing.BAD_LOSS else None,
    )
    near = [line for line in prose if abs(line.number - first.line.number) <= 20 * _NEARBY]
    before = [line.text for line in near if line.number < first.line.number][-_NEARBY:]
    said = [*signs.telling(near), *(text for text in before if signs.complains(text))]
    return (
        *first.handled[:_OTHERS],
        *[each.failure for each in rest if each.standing in related][:_OTHERS],
        *(Failure("", text) for text in dict.fromkeys(said)),
    )


def _stands_alone(other: Candidate, first: Candidate) -> bool:
    independent = other.standing in (Standing.RAISED, Standing.BAD_LOSS, Standing.KILLED_FOR_A_REASON)
    return independent and (other.standing is Standing.RAISED or other.standing is not first.standing)
