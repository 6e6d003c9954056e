"""A failure as a short traceback, which reads back as the same failure."""

from collections.abc import Iterator

from envdoctor.logs.frames import HEADER
from envdoctor.model.failure import NO_CLASSES, Failure

_FRAMES = 12
_MESSAGE_LINES = 12
_LINE = 500


def excerpt(failure: Failure) -> str:
    links = ["\n".join(_link(link)) for link in reversed(failure.chain())]
    chain = "\n\nThe above exception was the direct cause of the following exception:\n\n".join(links)
    return "\n".join([*(line[:_LINE] for line in failure.preceded_by[:3]), chain])


def _link(failure: Failure) -> Iterator[str]:
    if failure.frames:
        yield f"{HEADER}:"
    if len(failure.frames) > _FRAMES:
        yield f"  ... {len(failure.frames) - _FRAMES} earlier frames ..."
    for frame in failure.frames[-_FRAMES:]:
        yield f'  File "{"site-packages/" * ("/" in frame.file)}{frame.file}", line {frame.line}, in {frame.function}'
    named = failure.exception not in NO_CLASSES
    text = f"{failure.exception}: {failure.message}".removesuffix(": ") if named else failure.message
    yield from (line[:_LINE] for line in text.split("\n")[:_MESSAGE_LINES])
