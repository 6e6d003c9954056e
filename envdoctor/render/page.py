"""Lines of text for a terminal or a log. Nothing in them is read as markup."""

import os
import textwrap
from typing import TextIO

from envdoctor.render.plain import printable

_WIDEST = 110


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

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._console, self._width = stream, None, _WIDEST
        if stream.isatty() or os.environ.get("FORCE_COLOR"):
            from rich.console import Console

            console = Console(file=stream, soft_wrap=True, force_jupyter=False)
            self._console = None if console.no_color else console
            self._width = min(console.width, _WIDEST)

    def line(self, lead: str | Styled = "", text: str = "", style: str = "", *, wrap: bool = True) -> None:
        """Long words are never split, and with wrap off nor is the line, so that it can be pasted."""
        text, indent = printable(text), len(str(lead))
        width = max(self._width - indent, 30)
        rows = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) if wrap else [text]
        line = Styled() + lead + Styled(("\n" + " " * indent).join(rows), style)
        if self._console is None:
            self._stream.write(str(line).rstrip() + "\n")
            return
        from rich.text import Text

        coloured = Text.assemble(*line.pieces)
        coloured.rstrip()
        self._console.print(coloured)
