"""Finds the exceptions in one writer's lines, and links each to its cause."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from envdoctor.logs.cleaning import PROGRESS_BAR, LogLine
from envdoctor.logs.exception_line import (
    HARMLESS,
    HARMLESS_INTRO,
    indent,
    message_in,
    type_at_start,
    type_below_frames,
    type_within_line,
)
from envdoctor.logs.frames import HEADER, frame_in, shorten_paths
from envdoctor.logs.stream import GAP
from envdoctor.model.failure import Failure, Frame

MAX_MESSAGE_LENGTH = 4000
_MAX_MESSAGE_LINES = 60
_MAX_CHAIN_LENGTH = 8
_MAX_FRAMES = 200

# Maps each separator to the field of LoggedException that links the next traceback to the last.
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
# Lines among the frames that are not output: carets, IPython's numbered source, ellipses and fences.
_DECORATION = re.compile(r"[\s^~|]*$|\s*\.\.\.|\s*-*> ?\d|\s*\d+(?: |$)|\s*\[Previous line|\s*\(\.\.\.|\s*```")


@dataclass
class LoggedException:
    """An exception as the log shows it."""

    first: LogLine
    frames: list[Frame] = field(default_factory=list)  # with whole paths
    exception: str | None = None  # None until the line that names it
    message: list[str] = field(default_factory=list)
    stray_lines: list[LogLine] = field(default_factory=list)  # unindented lines among the frames
    announced_type: str = ""  # IPython names the type above the frames
    harmless: bool = False  # only logged, or ignored by Python
    last: int = 0  # the number of its last frame's line, or of the line that names it
    cause: "LoggedException | None" = None
    context: "LoggedException | None" = None  # what was being handled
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
        if cause and len(cause.chain()) >= _MAX_CHAIN_LENGTH:
            cause = cause.root
        message = "\n".join(self.message).strip()[:MAX_MESSAGE_LENGTH]
        return Failure(self.exception or "", message, shorten_paths(self.frames[-_MAX_FRAMES:]), cause)


class TracebackParser:
    """Sorts one writer's lines into `exceptions` and `prose`."""

    def __init__(self) -> None:
        self.exceptions: list[LoggedException] = []
        self.prose: list[LogLine] = []  # the lines outside tracebacks
        self._open: LoggedException | None = None  # whose frames or message are being read
        self._link: str | None = None  # how the next traceback relates to the last
        self._frame_indent = 0
        self._chain_length = 0

    def read(self, lines: Iterable[LogLine]) -> None:
        for line in lines:
            self._read_line(line)
        self._close()

    def _read_line(self, line: LogLine) -> None:
        text, current = line.text, self._open
        in_frames = current is not None and current.exception is None
        if text == GAP:
            self._close()
            self.prose.append(line)
        elif HEADER in text:
            announced = re.match(r"\s*(\w+) +Traceback", text)
            self._start(line).announced_type = announced[1].removeprefix("Original") if announced else ""
        elif frame := frame_in(text):
            current = current if current and in_frames else self._start(line)
            current.frames.append(frame)
            current.last, self._frame_indent = line.number, indent(text)
            self.prose += current.stray_lines
            current.stray_lines = []
        elif link := next((kind for words, kind in _SEPARATORS.items() if words in text), None):
            self._close()
            self._link = link
        elif match := self._match_exception_line(text, current if in_frames else None):
            self._read_exception_line(line, match)
        elif current and in_frames:
            self._read_line_among_frames(current, line)
        elif current and self._continues_message(current, line):
            if "" in current.message[1:]:
                self.prose.append(line)  # after a blank line it may as well be the writer's own words
            current.message.append(text.strip(" |"))
        else:
            self._close()
            self.prose.append(line)

    def _match_exception_line(self, text: str, unnamed: LoggedException | None) -> re.Match[str] | None:
        if match := type_at_start(text, in_traceback=unnamed is not None):
            return match
        if unnamed and unnamed.frames:
            return type_below_frames(text, self._frame_indent, unnamed.announced_type)
        return None if self._open else type_within_line(text)  # not within the message of another exception

    def _start(self, line: LogLine) -> LoggedException:
        """Closes the open exception and opens a new one, linked to its cause or to the exception that nests it."""
        outer = self._open
        self._close()
        new = LoggedException(line, harmless=self._starts_harmless_traceback(line), last=line.number)
        earlier = self.exceptions[-1] if self.exceptions else None
        # An endless chain is broken up, so that following it cannot overflow the stack.
        self._chain_length = self._chain_length + 1 if self._chain_length < 4 * _MAX_CHAIN_LENGTH else 0
        if earlier and self._link and self._chain_length:
            setattr(new, self._link, earlier)
            earlier.superseded, new.harmless = True, earlier.harmless
        elif outer and outer.exception and self._chain_length and _NESTS.search("\n".join(outer.message[:3])):
            if outer.cause is None:
                outer.cause, new.superseded = new, True
        else:
            self._chain_length = 0
        self._open, self._link = new, None
        return new

    def _starts_harmless_traceback(self, line: LogLine) -> bool:
        if line.is_warning or HARMLESS.search(line.text):
            return True
        intro = next((previous for previous in reversed(self.prose[-2:]) if previous.text.strip()), None)
        if intro is None or intro.number < line.number - 2:
            return False
        # A traceback that matters is kept with the block before it, and so never starts at a gap.
        return intro.text == GAP or bool(HARMLESS_INTRO.search(intro.text))

    def _read_exception_line(self, line: LogLine, match: re.Match[str]) -> None:
        """Names the open traceback. If that has a name already, the line repeats it or starts another exception."""
        current = self._open
        if current is None or current.exception is not None:
            if current and len(current.message) < _MAX_MESSAGE_LINES and current.message[-1]:
                repeated = (current.exception, current.message[0]) == (match[1], (match[3] or "").strip())
                if repeated:
                    return
                current.message.append(line.text.strip())
                if current.message[-2].endswith(":"):  # the open exception quotes its cause
                    self._close()
                    self._open = current.cause = current.cause or LoggedException(line, superseded=True)
            current = self._open if self._open and self._open.exception is None else self._start(line)
        self.prose += current.stray_lines
        current.exception, current.message = match[2] or match[1], [message_in(match)]
        current.last, current.stray_lines = line.number, []

    def _read_line_among_frames(self, current: LoggedException, line: LogLine) -> None:
        if _DECORATION.match(line.text) or line.text == PROGRESS_BAR:
            return
        if indent(line.text) < self._frame_indent or current.stray_lines or not current.frames:
            current.stray_lines.append(line)
        if len(current.stray_lines) > _MAX_MESSAGE_LINES:
            self._close()

    def _continues_message(self, current: LoggedException, line: LogLine) -> bool:
        two_blanks = not line.text and current.message[1:][-2:] == ["", ""]
        return not (
            len(current.message) >= _MAX_MESSAGE_LINES
            or two_blanks
            or line.text == PROGRESS_BAR
            or _ENDS_MESSAGE.match(line.text)
        )

    def _close(self) -> None:
        current, self._open = self._open, None
        if current is None:
            return
        if current.exception is None:  # it was cut off, or its message has no type
            self.prose += current.stray_lines
            current.exception, current.message = current.announced_type, [line.text for line in current.stray_lines]
        if current.frames or current.exception or current.message:
            self.exceptions.append(current)
