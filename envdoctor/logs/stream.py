"""Streams a log of any size, and keeps a bounded part: its start, its end and the blocks around each new error."""

import re
import time
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from envdoctor.logs.exception_line import HARMLESS, HARMLESS_INTRO
from envdoctor.logs.frames import HEADER
from envdoctor.model.errors import EnvdoctorError
from envdoctor.runtime.files import Input, display_name, open_input, stream_decoder

GAP = "<lines left out>"  # the text of a line that stands for dropped blocks
_BLOCK_SIZE = 2**15  # characters
_END_BLOCKS = 24  # kept whole, at each end
_WINDOWS_PER_MARKER = 4  # this many of the earliest are kept, and as many of the latest
_MAX_LINES_PER_BLOCK = 2000
_MAX_SEEN = 20_000
_PLAIN_MARKERS = (
    "rror:", "Fatal Python", "terminate called", "Assertion ", "NCCL WARN", "core dumped", "oom_kill",
    "Segmentation fault", "Killed", "exitcode",
)  # fmt: skip
# Each key marks a possible error, and is searched for first because that is many times faster than a pattern. Its
# pattern takes the text that tells a new error from a repeat.
_MARKERS = {
    "Traceback": re.compile(r"Traceback.{0,40}\n?.{0,200}"),
    # A traceback that reaches the top of the program has windows of its own, however many were only logged.
    "in <module>": re.compile(r"call last\):\n(?!.{0,300}-packages).{0,300}in <module>(?s:.{0,200})"),
    "_run_module_as_main": re.compile(r"_run_module_as_main(?s:.{0,600})"),
    **{marker: re.compile(marker + r".{0,80}") for marker in _PLAIN_MARKERS},
}
_HARMLESS_MARKER = "harmless"  # stands for all markers in tracebacks that the program announces as harmless
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")

_Block = tuple[int, str]  # its number and its text
_Window = list[_Block]  # the block that has a marker, and its neighbours


def relevant_lines(path: Input, deadline: float) -> list[str]:
    """Returns the lines worth parsing, in order. A log of up to 1.5 MB is kept whole."""
    with open_input(path) as file:
        kept = _select_blocks(_read_blocks(file, display_name(path), deadline))
    lines: list[str] = []
    for number in sorted(kept):
        if number > 0 and number - 1 not in kept:
            lines.append(GAP)
        lines += _longest_lines(kept[number])
    return lines


def _read_blocks(file: BinaryIO, name: str, deadline: float) -> Iterator[str]:
    """Yields the text in blocks, cut at line ends where there are any. Every line end becomes `\\n`."""
    data = file.read(_BLOCK_SIZE)
    if data.startswith(_ARCHIVES):
        raise EnvdoctorError(f"{name} is compressed; unpack it, or pipe it in: zcat LOG | envdoctor explain -")
    data = data.lstrip(b"\0") or b"\n"  # a log that was truncated while open starts with NULs
    decoder = stream_decoder(data)
    rest = ""
    while data:
        text = rest + decoder.decode(data)
        cut = text.rfind("\n") + 1
        if len(text) - cut > _BLOCK_SIZE:  # a very long line is cut after a progress bar, or else at a space
            cut = max(text.rfind("]", -_BLOCK_SIZE // 2), text.rfind(" ", -_BLOCK_SIZE, -_BLOCK_SIZE // 2)) + 1 or len(
                text
            )
        if cut:
            yield text[:cut]
        rest, data = text[cut:], file.read(_BLOCK_SIZE)
        if data and time.monotonic() > deadline:
            raise EnvdoctorError(f"{name} could not be read within the time limit; raise --timeout")
    yield rest + decoder.decode(b"", final=True)


def _select_blocks(blocks: Iterator[str]) -> dict[int, str]:
    """Returns the blocks to keep, by their numbers."""
    head: list[_Block] = []
    tail: deque[_Block] = deque(maxlen=_END_BLOCKS)
    earliest: dict[str, list[_Window]] = {marker: [] for marker in (*_MARKERS, _HARMLESS_MARKER)}
    latest: dict[str, deque[_Window]] = {marker: deque(maxlen=_WINDOWS_PER_MARKER) for marker in earliest}
    seen: set[int] = set()
    window: _Window = []
    for block in enumerate(blocks):
        number, text = block
        if window:
            window.append(block)  # a traceback may run on into the next block
            window = []
        searched = _without_harmless_tracebacks(text)
        markers = [marker for marker in _MARKERS if _has_new_occurrence(searched, marker, seen)]
        if len(searched) < len(text) and not earliest[_HARMLESS_MARKER]:
            markers.append(_HARMLESS_MARKER)
        if markers and number >= _END_BLOCKS - 1:  # an earlier window lies within the head
            window = [tail[-1], block]
            for marker in markers:
                if len(earliest[marker]) < _WINDOWS_PER_MARKER:
                    earliest[marker].append(window)
                else:
                    latest[marker].append(window)
        if len(head) < _END_BLOCKS:
            head.append(block)
        tail.append(block)
    return dict(chain(head, *chain(*earliest.values(), *latest.values()), tail))


def _without_harmless_tracebacks(block: str) -> str:
    """Removes each traceback that the block announces as harmless, up to the name of its exception."""
    kept, start = [], 0
    while (header := block.find(HEADER, start)) >= 0:
        lead = block[max(header - 600, start) : header].split("\n")[-2:]
        end = header + len(HEADER)
        if any(map(HARMLESS_INTRO.search, lead)) or HARMLESS.search(lead[-1]):
            following = block.find(HEADER, end)
            exception = block.find("rror:", end, following if following >= 0 else None)
            kept.append(block[start:header])
            end = max(exception + len("rror:"), end)
        else:
            kept.append(block[start:end])
        start = end
    return "".join([*kept, block[start:]])


def _has_new_occurrence(block: str, marker: str, seen: set[int]) -> bool:
    """Is the marker followed by text that is not yet in `seen`? Adds that text. Numbers make no difference."""
    if marker not in block:
        return False
    if len(seen) > _MAX_SEEN:
        seen.clear()
    known = len(seen)
    words = "\0".join(_MARKERS[marker].findall(block)).encode(errors="replace").translate(None, b"0123456789")
    seen.update(map(hash, words.split(b"\0")))
    return len(seen) > known


def _longest_lines(block: str) -> list[str]:
    """Splits a block into lines. If there are too many, only the longest are kept, in their order."""
    lines = block.removesuffix("\n").split("\n")
    if len(lines) <= _MAX_LINES_PER_BLOCK:
        return lines
    longest = sorted(range(len(lines)), key=lambda index: len(lines[index]))[-_MAX_LINES_PER_BLOCK:]
    return [lines[index] for index in sorted(longest)]
