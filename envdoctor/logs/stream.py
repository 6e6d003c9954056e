"""Streams a log of any size, and keeps a bounded part: its start, its end and the blocks around each new sign."""

import re
import time
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO

from envdoctor.logs.exception_line import EXCUSE, HARMLESS
from envdoctor.model.errors import EnvdoctorError
from envdoctor.runtime.files import Input, display_name, open_input, stream_decoder

GAP = "<lines left out>"
BLOCK = 2**15  # characters
_END_BLOCKS = 24  # kept whole, at each end
_PLACES = 4  # kept for each sign, both of its earliest and of its latest
_LINES_A_BLOCK = 2000
_REMEMBERED = 20_000
_WORDS = (
    "rror:", "Fatal Python", "terminate called", "Assertion ", "NCCL WARN", "core dumped", "oom_kill",
    "Segmentation fault", "Killed", "exitcode",
)  # fmt: skip
# A substring search is many times faster than a pattern, so it goes first. The pattern takes what tells a repeat.
_SIGNS = {
    "Traceback": re.compile(r"Traceback.{0,40}\n?.{0,200}"),
    # A traceback that reaches the top of the program has places of its own, however many were only logged.
    "in <module>": re.compile(r"call last\):\n(?!.{0,300}-packages).{0,300}in <module>(?s:.{0,200})"),
    "_run_module_as_main": re.compile(r"_run_module_as_main(?s:.{0,600})"),
    **{sign: re.compile(sign + r".{0,80}") for sign in _WORDS},
}
_EXCUSED = "excused"  # stands for the signs in tracebacks that the program announces as harmless
_HEADER = "Traceback (most recent call last)"
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")

_Block = tuple[int, str]


def telling_lines(path: Input, deadline: float) -> list[str]:
    """The lines worth parsing, in their order. A log of up to 1.5 MB is kept whole."""
    with open_input(path) as file:
        kept = _select(_blocks(file, display_name(path), deadline))
    lines: list[str] = []
    for number in sorted(kept):
        lines += [GAP] * (number > 0 and number - 1 not in kept) + _lines(kept[number])
    return lines


def _blocks(file: BinaryIO, name: str, deadline: float) -> Iterator[str]:
    """The text with `\\n` for every line end, cut at line ends where there are any."""
    data = file.read(BLOCK)
    if data.startswith(_ARCHIVES):
        raise EnvdoctorError(f"{name} is compressed; unpack it, or pipe it in: zcat LOG | envdoctor explain -")
    data = data.lstrip(b"\0") or b"\n"  # a log that was truncated while open starts with NULs
    decoder = stream_decoder(data)
    rest = ""
    while data:
        text = rest + decoder.decode(data)
        cut = text.rfind("\n") + 1
        if len(text) - cut > BLOCK:
            cut = max(text.rfind("]", -BLOCK // 2), text.rfind(" ", -BLOCK, -BLOCK // 2)) + 1 or len(text)
        if cut:
            yield text[:cut]
        rest, data = text[cut:], file.read(BLOCK)
        if data and time.monotonic() > deadline:
            raise EnvdoctorError(f"{name} was not read to its end in time; raise --timeout")
    yield rest + decoder.decode(b"", final=True)


def _select(blocks: Iterator[str]) -> dict[int, str]:
    head: list[_Block] = []
    tail: deque[_Block] = deque(maxlen=_END_BLOCKS)
    earliest: dict[str, list[list[_Block]]] = {sign: [] for sign in (*_SIGNS, _EXCUSED)}
    latest: dict[str, deque[list[_Block]]] = {sign: deque(maxlen=_PLACES) for sign in earliest}
    seen: set[int] = set()
    place: list[_Block] = []
    for block in enumerate(blocks):
        if place:
            place.append(block)  # a traceback runs on into the next block
        text = _without_excused(block[1])
        signs = [sign for sign in _SIGNS if _says_something_new(text, sign, seen)]
        if len(text) < len(block[1]) and not earliest[_EXCUSED]:
            signs.append(_EXCUSED)
        place = [*list(tail)[-1:], block] if signs and block[0] >= _END_BLOCKS - 1 else []
        for sign in signs if place else ():
            (earliest[sign] if len(earliest[sign]) < _PLACES else latest[sign]).append(place)
        if len(head) < _END_BLOCKS:
            head.append(block)
        tail.append(block)
    places = [each for sign in earliest for each in (*earliest[sign], *latest[sign])]
    return dict(block for each in (head, *places, tail) for block in each)


def _without_excused(block: str) -> str:
    """A block less the tracebacks that it announces as harmless, each up to the end of its exception's line."""
    kept, start = [], 0
    while (header := block.find(_HEADER, start)) >= 0:
        lead = block[max(header - 600, start) : header].split("\n")[-2:]
        end = header + len(_HEADER)
        if any(map(EXCUSE.search, lead)) or HARMLESS.search(lead[-1]):
            following = block.find(_HEADER, end)
            exception = block.find("rror:", end, following if following >= 0 else None)
            kept.append(block[start:header])
            end = max(exception + len("rror:"), end)
        else:
            kept.append(block[start:end])
        start = end
    return "".join([*kept, block[start:]])


def _says_something_new(block: str, sign: str, seen: set[int]) -> bool:
    """Is the sign there, followed by words that have not followed it before? Numbers make no difference."""
    if sign not in block:
        return False
    if len(seen) > _REMEMBERED:
        seen.clear()
    known = len(seen)
    words = "\0".join(_SIGNS[sign].findall(block)).encode(errors="replace").translate(None, b"0123456789")
    seen.update(map(hash, words.split(b"\0")))
    return len(seen) > known


def _lines(block: str) -> list[str]:
    lines = block.removesuffix("\n").split("\n")
    if len(lines) <= _LINES_A_BLOCK:
        return lines
    longest = sorted(range(len(lines)), key=lambda index: len(lines[index]))[-_LINES_A_BLOCK:]
    return [lines[index] for index in sorted(longest)]
