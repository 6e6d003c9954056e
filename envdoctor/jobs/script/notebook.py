"""Splits a Jupyter notebook into its Python and its shell lines."""

import ast
import re
from typing import NamedTuple

import msgspec

from envdoctor.jobs.configs.documents import parse_json
from envdoctor.jobs.script.syntax import parse_python
from envdoctor.model.errors import EnvdoctorError

# A `!command` or `%magic` line, perhaps assigned to a name, with its continuation lines.
_MAGIC = re.compile(
    r"^(?P<indent>[ \t]*)(?:\w+ *= *)?(?P<sign>!(?!=)|%(?=[a-z%]))(?P<command>(?:.*\\\n)*.*)", re.MULTILINE
)
_LINE_END = re.compile(r"\r\n?")
_SHELL_CELL = re.compile(r"\s*%%(bash|sh)\b.*")
_OTHER_LANGUAGE_CELL = re.compile(r"\s*%%(html|javascript|js|latex|markdown|sql|script|writefile(?!.*\.py))\b")


class _Cell(msgspec.Struct):
    """A cell as the file stores it."""

    cell_type: str
    source: str | list[str] = ""


class _NotebookFile(msgspec.Struct):
    """The part of an .ipynb file that is read."""

    cells: list[_Cell]


class Notebook(NamedTuple):
    """The code of a notebook, with its cells joined."""

    python: ast.Module
    shell: str
    unparsed: list[str]  # why each cell that was passed over is not Python
    cells: tuple[tuple[int, int], ...]  # of each cell in `python`: its number in the notebook, and its first line


def read_notebook(text: str, name: str) -> Notebook:
    """Parse a notebook. A cell that is not valid Python is left out, so that the others are still read."""
    try:
        cells = msgspec.convert(parse_json(text, name), _NotebookFile).cells
    except msgspec.ValidationError as error:
        raise EnvdoctorError(f"{name} is not a Jupyter notebook in format 4: {error}") from None
    python, shell, unparsed, starts = [], [], [], []
    line = 1
    for number, cell in enumerate(cells, 1):
        code = _LINE_END.sub("\n", "".join(cell.source))
        if cell.cell_type != "code" or _OTHER_LANGUAGE_CELL.match(code):
            continue
        if header := _SHELL_CELL.match(code):
            shell.append(code[header.end() :])
            continue
        for magic in _MAGIC.finditer(code):
            if magic["sign"] == "!" or magic["command"].startswith("pip "):
                shell.append(magic["command"])
        code = _MAGIC.sub(_as_pass, code)
        try:
            parse_python(code, f"{name}, cell {number}")
            python.append(code)
            starts.append((number, line))
            line += code.count("\n") + 1
        except EnvdoctorError as error:
            unparsed.append(str(error))
    return Notebook(parse_python("\n".join(python), name), "\n".join(shell), unparsed, tuple(starts))


def _as_pass(magic: re.Match[str]) -> str:
    """A `pass` statement that takes up as many lines as the magic."""
    return f"{magic['indent']}pass" + "\n" * magic["command"].count("\n")
