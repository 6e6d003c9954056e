"""Turns IPython's additions to Python into calls, and keeps each line of a cell at its number."""

from __future__ import annotations

import io
import re
import tokenize

SHELL = "__envdoctor_shell__"  # the name by which a cell finds its `Shell`

_TARGET = r"[\w.\[\]'\"]+(?:\s*,\s*[\w.]+)*\s*=\s*"
_ESCAPE = re.compile(rf"(?P<indent>\s*)(?P<target>{_TARGET})?(?P<sign>!!?|%(?=[A-Za-z]))(?P<rest>.*)", re.DOTALL)
_HELP = re.compile(r"(\s*)(\?\??[\w.]+|[\w.]+\?\??)\s*")
_TIMED = re.compile(r"(?:time|timeit|prun)\s+(?:-[nr] ?\d+\s+|-[a-z]\s+)*(.*)", re.DOTALL)
# IPython takes these without their % in a cell of one line.
_AUTOMAGIC = re.compile(r"(pip|conda|uv|cd|ls|cat|mkdir|rm|cp|mv|env|run|load_ext|matplotlib)\s+[^\s=(,].*|pwd|ls")


def to_python(cell: str) -> str:
    if _AUTOMAGIC.fullmatch(cell.strip()):
        cell = cell.replace(cell.strip(), f"%{cell.strip()}")
    lines = _without_leading_indent(cell).split("\n")
    python: list[str] = []
    while lines:
        line = lines.pop(0)
        if (_ESCAPE.fullmatch(line) or _HELP.fullmatch(line)) and _is_between_statements(python):
            continued = 0
            while line.endswith("\\") and lines:
                line, continued = f"{line[:-1]} {lines.pop(0)}", continued + 1
            python += [_as_call(line), *[""] * continued]
        else:
            python.append(line)
    return "\n".join(python)


def _without_leading_indent(cell: str) -> str:
    first = re.search(r"(?m)^([ \t]*)\S", cell)
    return re.sub(rf"(?m)^{first[1]}", "", cell) if first and first[1] else cell


def _is_between_statements(lines: list[str]) -> bool:
    """Whether these lines leave no string, bracket or continuation open."""
    try:
        list(tokenize.generate_tokens(io.StringIO("".join(f"{line}\n" for line in lines)).readline))
    except tokenize.TokenError:
        return False
    except SyntaxError:  # compiling the cell reports it
        pass
    return True


def _as_call(line: str) -> str:
    escape = _ESCAPE.fullmatch(line)
    if not escape:
        return line[: len(line) - len(line.lstrip())] + "pass"
    start, rest = escape["indent"] + (escape["target"] or ""), escape["rest"]
    if escape["sign"] != "%":
        method = "getoutput" if escape["target"] or escape["sign"] == "!!" else "system"
        return f"{start}{SHELL}.{method}({rest!r})"
    timed = _TIMED.fullmatch(rest)
    if timed:
        return start + (_as_call(timed[1]) if _ESCAPE.fullmatch(timed[1]) else timed[1])
    name, _, argument = rest.partition(" ")
    return f"{start}{SHELL}.run_line_magic({name!r}, {argument.strip()!r})"
