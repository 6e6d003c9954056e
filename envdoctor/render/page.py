"""Prints wrapped and coloured lines to a terminal or a log. Nothing in them is read as markup."""

import os
import re
import textwrap
from typing import TextIO

from envdoctor.runtime.plain import printable

_MAX_WIDTH = 110
_MIN_TEXT_WIDTH = 30
# What reads badly, or cannot be copied, across two lines: `a command`, [an-id, likely] and peft 0.11.1.
_KEPT_TOGETHER = re.compile(r"`[^`]{1,40}`|\[[\w-]+, \w+\]|\w \d+\.\d")
_GLUE = "\0"  # stands for a space that must not break; printable text never holds it


class Styled:
    """Pieces of text, each with the name of a Rich style."""

    def __init__(self, text: str = "", style: str = "") -> None:
        self.pieces = [(text, style)]

    def __add__(self, other: "Styled | str") -> "Styled":
        joined = Styled()
        joined.pieces = self.pieces + (other.pieces if isinstance(other, Styled) else [(other, "")])
        return joined

    def __str__(self) -> str:
        return "".join(text for text, _ in self.pieces)


class Page:
    """Prints lines with a hanging indent. Rich is slow to import, so it is left out where there can be no colour."""

    def __init__(self, stream: TextIO, *, plain: bool = False) -> None:
        self._stream, self._console, self._width = stream, None, _MAX_WIDTH
        self._in_paragraph = False
        self.on_screen = stream.isatty()
        if not plain and (self.on_screen or os.environ.get("FORCE_COLOR")):
            from rich.console import Console

            console = Console(file=stream, soft_wrap=True, force_jupyter=False)
            self._console = None if console.no_color else console
            self._width = min(console.width, _MAX_WIDTH)

    def line(
        self, lead: str | Styled = "", text: str = "", style: str = "", *, wrap: bool = True, hang: int = 0
    ) -> None:
        """Prints `lead`, and then `text` wrapped in a column beside it.

        A long word is never split. With `wrap` off the line stays whole, so that it can be pasted or found by grep.
        `hang` indents the later rows further, which tells the items of a list apart.
        """
        text, indent = printable(text), len(str(lead))
        rows = _wrapped(text, max(self._width - indent, _MIN_TEXT_WIDTH), hang) if wrap else [text]
        line = Styled() + lead + Styled(("\n" + " " * indent).join(rows), style)
        self._in_paragraph = bool(indent or text)
        if self._console is None:
            self._stream.write(str(line).rstrip() + "\n")
            return
        from rich.text import Text

        coloured = Text.assemble(*line.pieces)
        coloured.rstrip()
        self._console.print(coloured)

    def end_paragraph(self) -> None:
        """Prints a blank line, unless the page is empty or has just had one."""
        if self._in_paragraph:
            self.line()


def _wrapped(text: str, width: int, hang: int) -> list[str]:
    glued = _KEPT_TOGETHER.sub(lambda match: match[0].replace(" ", _GLUE), text)
    rows = textwrap.wrap(glued, width, subsequent_indent=" " * hang, break_long_words=False, break_on_hyphens=False)
    return [row.replace(_GLUE, " ") for row in rows]
