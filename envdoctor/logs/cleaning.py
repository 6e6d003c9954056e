"""Undoes what terminals, launchers, loggers and pasting do to a log's lines."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envdoctor.runtime.escapes import INVISIBLE

_MAX_LINE_LENGTH = 4000  # characters of a line that any later pattern sees
PROGRESS_BAR = "<progress bar>"  # the text of a line that stands for one or more progress bars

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
_WARNING_LEVEL = re.compile(r"WARN|\bW\d{3,4} ")
_REPEATED = re.compile(r" \[repeated \d{1,9}x across cluster\].*")
_FRAME_START = r'File "[^"]{1,500}", line \d'
_FRAME_OR_HEADER = re.compile(rf"{_FRAME_START}|Traceback \(most recent call last\)")
_NOTEBOOK_FRAME = r"File \S{1,400}:\d{1,7}, in |Cell In ?\[\d{1,6}\], line |/\S{1,400}\.py in \S"
# A traceback that was pasted as one line, and the places where its line breaks were.
_FLATTENED = re.compile(rf"(?:{_FRAME_START}\d*, in \S{{1,200}}|most recent call last\):?) +\S")
_LOST_LINE_BREAK = re.compile(
    rf"(?<=\s)(?<!except )(?<!Original )(?={_FRAME_START}|{_NOTEBOOK_FRAME}|(?:Original )?Traceback \(most|"
    r"The above exception was|During handling of the above|[\w.]{0,120}(?:Error|Exception|Interrupt|Failed)(?::|$)"
    r"|[\w.]{0,120}[A-Z][a-z]{1,30}[A-Z][a-z]{1,30}: )"
)
# load_state_dict lists each missing key before the unexpected ones, which would then be cut off.
_MANY_MISSING_KEYS = re.compile(r'(Missing key\(s\) in state_dict: (?:"[^"]*", ){3})(?:"[^"]*", )+')
_MAX_STACKED_PREFIXES = 8  # on one line
_MAX_CUSTOM_PREFIXES = 8
_MAX_BAR_LABEL = 60  # characters
_STRAIGHT_QUOTES = str.maketrans("\xa0\u2018\u2019\u201c\u201d", " ''\"\"")  # mail and chat programs curl quotes


class LogLine(NamedTuple):
    """One line of a log, without its prefixes."""

    number: int  # its index among the cleaned lines
    writer: str  # the rank, task or worker; "" where the log does not say
    text: str
    is_warning: bool = False  # it was logged as a warning


def clean(raw_lines: Iterable[str]) -> list[LogLine]:
    """Returns the lines as the program wrote them, each with the rank or task that wrote it."""
    lines: list[LogLine] = []
    for raw in raw_lines:
        for piece in _split_raw_line(raw):
            writer, text, is_warning = _strip_prefixes(piece)
            for part in _split_flattened_traceback(text):
                lines.append(LogLine(len(lines), writer, _truncated(part), is_warning))
    return _without_custom_prefixes(lines)


def _split_flattened_traceback(text: str) -> list[str]:
    if "last)" not in text and ", in " not in text:
        return [text]
    parts = _LOST_LINE_BREAK.split(text)
    return parts if len(parts) > 1 and _FLATTENED.search(text) else [text]


def _split_raw_line(raw: str) -> Iterator[str]:
    """Yields the lines that were run together in this one, without colours and links."""
    text = INVISIBLE.sub("", raw)
    if not text.isascii():
        text = text.translate(_STRAIGHT_QUOTES)
    if "](" in text or "<" in text:
        text = _ANCHOR.sub("", _LINK.sub(r"\1", text))
    if "&quot;" in text or "&#39;" in text or "&lt;" in text:
        text = html.unescape(text)
    if "\\n" in text and re.search(r'\\n +File \\?"', text):  # a traceback inside JSON or a repr
        text = re.sub(r"\\([n\"'\\])", lambda match: "\n" if match[1] == "n" else match[1], text)
    if "%" in text:
        if "%|" in text:  # a bar's postfix may hold the loss
            yield from re.findall(r"\b(?:loss|grad_norm)=[\w.+-]{1,30}(?=[,\]])", text)[-4:]
        *before_bars, text = _BAR.split(text)
        # Short text before a bar is only its label.
        yield from (part for part in dict.fromkeys(before_bars) if len(part) > _MAX_BAR_LABEL or "Error" in part)
        if before_bars:
            yield PROGRESS_BAR
            if not text.strip():
                return
    if "]:" in text:
        text = _MID_LINE_RANK.sub("\n", text)
    yield from text.split("\n")


def _strip_prefixes(text: str) -> tuple[str, str, bool]:
    """Returns the writer that the prefixes name, the text after them, and whether they mark it as a warning."""
    writer, end = "", 0
    for _ in range(_MAX_STACKED_PREFIXES):
        if not (prefix := _PREFIX.match(text, end)):
            break
        writer += prefix[1] or ""
        end = prefix.end()
    rest = text[end:].rstrip()
    if "[repeated" in rest:
        rest = _REPEATED.sub("", rest)
    return writer, rest, bool(end and _WARNING_LEVEL.search(text, 0, end))


def _truncated(text: str) -> str:
    if "Missing key(s)" in text:
        text = _MANY_MISSING_KEYS.sub(r"\1..., ", text)
    return text if len(text) <= _MAX_LINE_LENGTH else f"{text[: _MAX_LINE_LENGTH - 1005]} ... {text[-1000:]}"


def _without_custom_prefixes(lines: list[LogLine]) -> list[LogLine]:
    """Strips whatever stands before several frames, such as a host name, a pod or a logger's own format."""
    starts = (
        line.text[: frame.start()].strip()
        for line in lines
        if "File " in line.text or "Traceback" in line.text
        if (frame := _FRAME_OR_HEADER.search(line.text, 0, 800))
    )
    shapes = Counter(re.sub(r"\d+", r"\\d{1,20}", re.escape(start)) for start in starts if 0 < len(start) <= 120)
    common = [shape for shape, count in shapes.most_common(_MAX_CUSTOM_PREFIXES) if count > 1 and shape != "Original"]
    if not common:
        return lines
    custom = re.compile(rf"\s{{0,40}}({'|'.join(sorted(common, key=len, reverse=True))})(?: |$)")

    def stripped(line: LogLine) -> LogLine:
        if not (prefix := custom.match(line.text)):
            return line
        names_writer = re.search(r"[A-Za-z]", prefix[1]) and not re.search(r"\d[:.]\d\d[:.,\s\]]|\d\.\d+s", prefix[1])
        writer, text, is_warning = _strip_prefixes(line.text[prefix.end() :])
        writer = line.writer + (prefix[1] if names_writer else "") + writer
        return LogLine(line.number, writer, text, line.is_warning or is_warning or "WARN" in prefix[1])

    return [stripped(line) for line in lines]
