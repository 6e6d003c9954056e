"""The Python and the shell lines of a Jupyter notebook."""

import ast
import re
from typing import NamedTuple

import msgspec

from envdoctor.jobs.configs.documents import parse_json
from envdoctor.jobs.script.syntax import parse_python
from envdoctor.model.errors import EnvdoctorError

_MAGIC = re.compile(r"^([ \t]*)(?:\w+ *= *)?(!(?!=)|%(?=[a-z%]))((?:.*\\\n)*.*)", re.MULTILINE)
_LINE_END = re.compile(r"\r\n?")
_SHELL_CELL = re.compile(r"\s*%%(bash|sh)\b.*")
_FOREIGN_CELL = re.compile(r"\s*%%(html|javascript|js|latex|markdown|sql|script|writefile(?!.*\.py))\b")


class _Cell(msgspec.Struct):
    cell_type: str
    source: str | list[str] = ""


class _File(msgspec.Struct):
    cells: list[_Cell]


class Notebook(NamedTuple):
    python: ast.Module
    shell: str
    unparsed: list[str]  # why each cell that was passed over is not Python
    cells: tuple[tuple[int, int], ...]  # of each cell in `python`: its number in the notebook, and its first line


def read_notebook(text: str, name: str) -> Notebook:
    try:
        cells = msgspec.convert(parse_json(text, name), _File).cells
    except msgspec.ValidationError as error:
        raise EnvdoctorError(f"{name} is not a notebook of format 4: {error}") from None
    python, shell, unparsed, starts = [], [], [], []
    line = 1
    for number, cell in enumerate(cells, 1):
        code = _LINE_END.sub("\n", "".join(cell.source))
        if cell.cell_type != "code" or _FOREIGN_CELL.match(code):
            continue
        if header := _SHELL_CELL.match(code):
            shell.append(code[header.end() :])
            continue
        shell += [magic[3] for magic in _MAGIC.finditer(code) if magic[2] == "!" or magic[3].startswith("pip ")]
        code = _MAGIC.sub(lambda magic: f"{magic[1]}pass" + "\n" * magic[3].count("\n"), code)
        try:
            parse_python(code, f"{name}, cell {number}")
            python.append(code)
            starts.append((number, line))
            line += code.count("\n") + 1
        except EnvdoctorError as error:
            unparsed.append(str(error))
    return Notebook(parse_python("\n".join(python), name), "\n".join(shell), unparsed, tuple(starts))
