"""Undoes what terminals, launchers, loggers and pasting do to a log's lines."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envdoctor.runtime.escapes import INVISIBLE

LINE_WINDOW = 4000  # characters of a line that any later pattern sees
PROGRESS = "<progress bar>"

_LINK = re.compile(r"\[([^\[\]\n]{1,400})\]\((?:https?|file|vscode[\w-]{0,30}):[^()\s]{0,800}\)")
_ANCHOR = re.compile(r"</?a(?: href=[^>]{0,800})?>|</?(?:pre|code|details|summary)>")
_BAR = re.compile(r"\d{1,3}%(?:\|[^|]{0,300}\| ?[^\[\]|]{0,40}| \d{1,12}/\d{1,12} )\[\d\d:[^\[\]]{0,200}\]")
_MID_LINE_RANK = re.compile(r"(?<=[^:\s])\s{0,8}(?=\[rank\d{1,5}\]:)")
_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_LEVEL = r"(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL)"
# Group 1 names the writer. One space is taken with each prefix, so that indentation survives.
_PREFIX = re.compile(
    r"\s{0,8}(?:(\[(?:rank|default)\d{1,5}\]:|\[\d{1,5},\d{1,5}\]<std(?:err|out)>:|\d{1,5}:(?= |$)"
    r"|\([\w.:<> -]{0,80}pid=\d{1,9}[^()]{0,60}\)|[a-z][\w.-]{0,60}[-_]\d{1,3} {1,30}\|)"
    rf"|>(?= |>|$)|\[?\d{{4}}[-/]\d\d[-/]\d\d[T ]{_TIME}(?:Z|[+-]\d\d:?\d\d)?\]?:?|\[{_TIME}\]"
    rf"|{_LEVEL} \d\d-\d\d {_TIME} \[?[\w./]{{1,80}}:\d{{1,6}}\]"
    rf"|\[?[EWIF]\d{{3,4}} {_TIME} (?:\d{{1,20}} )?[^\s\]]{{1,300}}:\d{{1,6}}\]) ?"
)
_WARNED = re.compile(r"WARN|\bW\d{3,4} ")
_REPEATED = re.compile(r" \[repeated \d{1,9}x across cluster\].*")
_FRAME_START = r'File "[^"]{1,500}", line \d'
_FRAME_OR_HEADER = re.compile(rf"{_FRAME_START}|Traceback \(most recent call last\)")
_NOTEBOOK_FRAME = r"File \S{1,400}:\d{1,7}, in |Cell In ?\[\d{1,6}\], line |/\S{1,400}\.py in \S"
_FLATTENED = re.compile(rf"(?:{_FRAME_START}\d*, in \S{{1,200}}|most recent call last\):?) +\S")
_FLAT_JOINT = re.compile(
    rf"(?<=\s)(?<!except )(?<!Original )(?={_FRAME_START}|{_NOTEBOOK_FRAME}|(?:Original )?Traceback \(most|"
    r"The above exception was|During handling of the above|[\w.]{0,120}(?:Error|Exception|Interrupt|Failed)(?::|$)"
    r"|[\w.]{0,120}[A-Z][a-z]{1,30}[A-Z][a-z]{1,30}: )"
)
_OWN_PREFIXES = 8
_AS_PRINTED = str.maketrans("\xa0\u2018\u2019\u201c\u201d", " ''\"\"")  # mail and chat programs curl quotes


class Line(NamedTuple):
    number: int
    writer: str  # the rank, task or worker; "" where the log does not say
    text: str
    warned: bool = False  # it was logged as a warning


def clean(raw_lines: Iterable[str]) -> list[Line]:
    found: list[Line] = []
    for raw in raw_lines:
        for piece in _pieces(raw):
            writer, text, warned = _unprefixed(piece)
            parts = _FLAT_JOINT.split(text) if "last)" in text or ", in " in text else [text]
            for part in parts if len(parts) > 1 and _FLATTENED.search(text) else [text]:
                found.append(Line(len(found), writer, _windowed(part), warned))
    return _without_own_prefixes(found)


def _pieces(raw: str) -> Iterator[str]:
    """The lines that were run together in this one, without colours and links."""
    text = INVISIBLE.sub("", raw)
    if not text.isascii():
        text = text.translate(_AS_PRINTED)
    if "](" in text or "<" in text:
        text = _ANCHOR.sub("", _LINK.sub(r"\1", text))
    if "&quot;" in text or "&#39;" in text or "&lt;" in text:
        text = html.unescape(text)
    if "\\n" in text and re.search(r'\\n +File \\?"', text):  # a traceback inside JSON or a repr
        text = re.sub(r"\\([n\"'\\])", lambda match: "\n" if match[1] == "n" else match[1], text)
    if "%" in text:
        yield from re.findall(r"\b(?:loss|grad_norm)=[\w.+-]{1,30}(?=[,\]])", text)[-4:] if "%|" in text else ()
        *before, text = _BAR.split(text)
        # What is short is the bar's own label.
        yield from (words for words in dict.fromkeys(before) if len(words) > 60 or "Error" in words)
        yield from (PROGRESS,) * bool(before)
        if before and not text.strip():
            return
    if "]:" in text:
        text = _MID_LINE_RANK.sub("\n", text)
    yield from text.split("\n")


def _unprefixed(text: str) -> tuple[str, str, bool]:
    writer, at = "", 0
    for _ in range(8):
        if not (prefix := _PREFIX.match(text, at)):
            break
        writer, at = writer + (prefix[1] or ""), prefix.end()
    rest = text[at:].rstrip()
    return writer, _REPEATED.sub("", rest) if "[repeated" in rest else rest, bool(at and _WARNED.search(text, 0, at))


def _windowed(text: str) -> str:
    return text if len(text) <= LINE_WINDOW else f"{text[: LINE_WINDOW - 1005]} ... {text[-1000:]}"


def _without_own_prefixes(lines: list[Line]) -> list[Line]:
    """Whatever stands before several frames is a prefix too: a host name, a pod, a logger's own format."""
    starts = (
        line.text[: found.start()].strip()
        for line in lines
        if "File " in line.text or "Traceback" in line.text
        if (found := _FRAME_OR_HEADER.search(line.text, 0, 800))
    )
    shapes = Counter(re.sub(r"\d+", r"\\d{1,20}", re.escape(start)) for start in starts if 0 < len(start) <= 120)
    common = [shape for shape, count in shapes.most_common(_OWN_PREFIXES) if count > 1 and shape != "Original"]
    if not common:
        return lines
    own = re.compile(rf"\s{{0,40}}({'|'.join(sorted(common, key=len, reverse=True))})(?: |$)")

    def stripped(line: Line) -> Line:
        if not (prefix := own.match(line.text)):
            return line
        names_writer = re.search(r"[A-Za-z]", prefix[1]) and not re.search(r"\d[:.]\d\d[:.,\s\]]|\d\.\d+s", prefix[1])
        writer, text, warned = _unprefixed(line.text[prefix.end() :])
        writer = line.writer + (prefix[1] if names_writer else "") + writer
        return Line(line.number, writer, text, line.warned or warned or "WARN" in prefix[1])

    return [stripped(line) for line in lines]
