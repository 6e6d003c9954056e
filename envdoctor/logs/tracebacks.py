"""Finds the exceptions in one writer's lines, and links each to its cause."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from envdoctor.logs.cleaning import PROGRESS, Line
from envdoctor.logs.exception_line import (
    EXCUSE,
    HARMLESS,
    indent,
    message_in,
    type_at_start,
    type_below_frames,
    type_within_line,
)
from envdoctor.logs.frames import HEADER, frame_in, shortened
from envdoctor.logs.stream import GAP
from envdoctor.model.failure import Failure, Frame

LONGEST_MESSAGE = 4000
_MESSAGE_LINES = 60
_DEEPEST_CHAIN = 8
_FRAMES_KEPT = 200

_SEPARATORS = {"The above exception was the direct cause": "cause", "During handling of the above exception": "context"}
# What follows such a message is the exception that it stands for.
_NESTS = re.compile(
    r"Caught \w+ in (?:DataLoader|replica|pin memory)|terminated with the following error|sub-exceptions?\)|ray::"
    r"|(?:raised|error|traceback\)):\s*$"
)
_ENDS_MESSAGE = re.compile(
    r"\s{0,80}(?:```|~~~|\"\"\"$|#{1,4} |\*\*\w|-{20,}$|\+-[-+]|NOTE: If your import|wandb: |srun: |slurmstepd"
    r"|\[?(?:INFO|WARNING|DEBUG)\b|\{'(?:eval_)?loss'|[\w.-]{1,60}==\d\S{0,40}$|[-*] .{1,40} version\b|Package +Version"
    r"|Exception ignored|--- Logging error|Error in atexit"
    r"|\S{1,300}: \w{0,40}Warning: |(?:\(\S{1,40}\) )?\S{0,80}[$#] \w)"
)
_DECORATION = re.compile(r"[\s^~|]*$|\s*\.\.\.|\s*-*> ?\d|\s*\d+(?: |$)|\s*\[Previous line|\s*\(\.\.\.|\s*```")


@dataclass
class Raised:
    """An exception as the log shows it."""

    first: Line
    frames: list[Frame] = field(default_factory=list)  # with whole paths
    exception: str | None = None  # None until the line that names it
    message: list[str] = field(default_factory=list)
    strays: list[Line] = field(default_factory=list)  # unindented lines among the frames
    announced: str = ""  # IPython names the type above the frames
    harmless: bool = False  # only logged, or ignored by Python
    last: int = 0
    cause: "Raised | None" = None
    context: "Raised | None" = None  # what was being handled
    superseded: bool = False  # it is a link in another's chain

    @property
    def is_uncaught(self) -> bool:
        """Did it reach the top of the program? A caught exception's traceback starts where it was caught."""
        if not self.frames or self.harmless:
            return False
        top = self.frames[0]
        return top.function == "_run_module_as_main" or (top.function == "<module>" and "-packages" not in top.file)

    def failure(self) -> Failure:
        cause = self.cause.failure() if self.cause else None
        if cause and len(cause.chain()) >= _DEEPEST_CHAIN:
            cause = cause.root
        message = "\n".join(self.message).strip()[:LONGEST_MESSAGE]
        return Failure(self.exception or "", message, shortened(self.frames[-_FRAMES_KEPT:]), cause)


class Parser:
    def __init__(self) -> None:
        self.raised: list[Raised] = []
        self.prose: list[Line] = []  # what is no part of a traceback
        self._open: Raised | None = None  # whose frames or message are being read
        self._link: str | None = None  # how the next traceback relates to the last
        self._frame_indent = 0
        self._depth = 0

    def read(self, lines: Iterable[Line]) -> "Parser":
        for line in lines:
            self._take(line)
        self._close()
        return self

    def _take(self, line: Line) -> None:
        text, current = line.text, self._open
        in_frames = current is not None and current.exception is None
        if text == GAP:
            self._close()
            self.prose.append(line)
        elif HEADER in text:
            self._start(line).announced = "".join(re.findall(r"^\s*(\w+) +Traceback", text)).removeprefix("Original")
        elif frame := frame_in(text):
            current = current if current and in_frames else self._start(line)
            current.frames.append(frame)
            current.last, self._frame_indent = line.number, indent(text)
            self.prose += current.strays
            current.strays = []
        elif link := next((kind for words, kind in _SEPARATORS.items() if words in text), None):
            self._close()
            self._link = link
        elif typed := self._type_in(text, current if in_frames else None):
            self._name(line, typed)
        elif current and in_frames:
            self._among_frames(current, line)
        elif current and self._continues(current, line):
            if "" in current.message[1:]:
                self.prose.append(line)  # after a blank line it may as well be the writer's own words
            current.message.append(text.strip(" |"))
        else:
            self._close()
            self.prose.append(line)

    def _type_in(self, text: str, unnamed: Raised | None) -> re.Match[str] | None:
        if typed := type_at_start(text, in_traceback=unnamed is not None):
            return typed
        if unnamed and unnamed.frames:
            return type_below_frames(text, self._frame_indent, unnamed.announced)
        return None if self._open else type_within_line(text)  # not within the message of another exception

    def _start(self, line: Line) -> Raised:
        outer = self._open
        self._close()
        before = next((each for each in reversed(self.prose[-2:]) if each.text.strip()), None)
        told = bool(before and before.number >= line.number - 2 and _is_excuse(before.text))
        new = Raised(line, harmless=line.warned or told or bool(HARMLESS.search(line.text)), last=line.number)
        earlier = self.raised[-1] if self.raised else None
        self._depth = self._depth + 1 if self._depth < 4 * _DEEPEST_CHAIN else 0
        if earlier and self._link and self._depth:
            setattr(new, self._link, earlier)
            earlier.superseded, new.harmless = True, earlier.harmless
        elif outer and outer.exception and self._depth and _NESTS.search("\n".join(outer.message[:3])):
            outer.cause, new.superseded = outer.cause or new, outer.cause is None
        else:
            self._depth = 0
        self._open, self._link = new, None
        return new

    def _name(self, line: Line, typed: re.Match[str]) -> None:
        current = self._open
        if current is None or current.exception is not None:
            if current and len(current.message) < _MESSAGE_LINES and current.message[-1]:
                repeated = (current.exception, current.message[0]) == (typed[1], (typed[3] or "").strip())
                if repeated:
                    return
                current.message.append(line.text.strip())
                if current.message[-2].endswith(":"):
                    self._close()
                    self._open = current.cause = current.cause or Raised(line, superseded=True)
            current = self._open if self._open and self._open.exception is None else self._start(line)
        self.prose += current.strays
        current.exception, current.message = typed[2] or typed[1], [message_in(typed)]
        current.last, current.strays = line.number, []

    def _among_frames(self, current: Raised, line: Line) -> None:
        if _DECORATION.match(line.text) or line.text == PROGRESS:
            return
        if indent(line.text) < self._frame_indent or current.strays or not current.frames:
            current.strays.append(line)
        if len(current.strays) > _MESSAGE_LINES:
            self._close()

    def _continues(self, current: Raised, line: Line) -> bool:
        two_blanks = not line.text and current.message[1:][-2:] == ["", ""]
        return not (
            len(current.message) >= _MESSAGE_LINES
            or two_blanks
            or line.text == PROGRESS
            or _ENDS_MESSAGE.match(line.text)
        )

    def _close(self) -> None:
        current, self._open = self._open, None
        if current is None:
            return
        if current.exception is None:  # it was cut off, or its message has no type
            self.prose += current.strays
            current.exception, current.message = current.announced, [line.text for line in current.strays]
        if current.frames or current.exception or current.message:
            self.raised.append(current)


def _is_excuse(text: str) -> bool:
    """Does this line introduce a traceback that the program goes on after?

    One that matters is kept with the block before it, and so never starts at a gap.
    """
    return text == GAP or bool(EXCUSE.search(text))
