"""Expands the words of a shell command. What only a running shell could know is left as text with a `$` in it."""

import ast
import glob
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol

from envdoctor.frameworks.shared.flags import MORE_ARGUMENTS
from envdoctor.jobs.shell.syntax import Arithmetic, Node, Parameter, Substitution, Text, Word

UNKNOWN = "$(...)"  # one value that is not known
MORE = MORE_ARGUMENTS  # any number of further arguments

Values = tuple[str, ...]  # of a variable: none if it is unset, several if it is an array

_ALL_ELEMENTS = ("@", "*")  # as an index, or as the name of the script's arguments
_MAX_MATCHED = 512  # characters of a value or pattern
_BRACES = re.compile(r"\{[^{}\s]*\}")
_ASSIGNED = re.compile(r"\b([A-Za-z_]\w*) *(?:\+\+|--|(?:[-+*/%&|^]|<<|>>)?=(?!=))|(?:\+\+|--)([A-Za-z_]\w*)")
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})")
_OPERATIONS: dict[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: abs(left) // abs(right) * (1 if left * right > 0 else -1),  # towards zero, as in C
    ast.Mod: lambda left, right: abs(left) % abs(right) * (1 if left > 0 else -1),
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_NUMERIC_TESTS = {"-eq": ast.Eq, "-ne": ast.NotEq, "-lt": ast.Lt, "-le": ast.LtE, "-gt": ast.Gt, "-ge": ast.GtE}
_CASE_OPERATORS: dict[str, Callable[[str], str]] = {",,": str.lower, "^^": str.upper}


class ShellScope(Protocol):
    """What expansion needs of the shell."""

    def lookup(self, name: str) -> Values | None:
        """Returns the variable's values, or None if nothing was seen to set it."""

    def assign(self, name: str, values: Values) -> None: ...

    def capture_output(self, body: list[Node]) -> str: ...

    def count_text(self, length: int) -> None:
        """Counts expanded text, and raises once there is too much."""


class _Piece(NamedTuple):
    """An expanded part of a word, before it is split into arguments."""

    text: str
    splits: bool = False  # at white space
    quoted: bool = False
    starts_word: bool = False


def is_known(*texts: str) -> bool:
    """Are these texts free of anything that only a running shell could know?"""
    return not any("$" in text for text in texts)


def integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text.strip()) else None


def expand_arguments(words: Sequence[Word], scope: ShellScope) -> list[str]:
    """Expands words and splits them into the arguments that a program receives."""
    arguments: list[str] = []
    for word in words:
        bare = "".join(part.text for part in word if isinstance(part, Text) and not part.quoted)
        if any("," in braces or ".." in braces for braces in _BRACES.findall(bare)):
            arguments.append(UNKNOWN)  # brace expansion is not followed
            continue
        current: list[str] = []
        for piece in _pieces(word, scope):
            chunks = re.split(r"[ \t\n]+", piece.text) if piece.splits else [piece.text]
            for index, chunk in enumerate(chunks):
                if current and (index or piece.starts_word):
                    arguments.append("".join(current))
                    current = []
                if chunk or piece.quoted:
                    current.append(chunk)
        if current:
            arguments.append("".join(current))
    return arguments


def expand_text(word: Word, scope: ShellScope) -> str:
    """Expands a word without splitting it, as on the right of an assignment."""
    return "".join(f" {piece.text}" if piece.starts_word else piece.text for piece in _pieces(word, scope))


def expand_pattern(word: Word, scope: ShellScope) -> str:
    """Expands a word into a glob pattern, in which quoted text is literal."""
    return "".join(glob.escape(piece.text) if piece.quoted else piece.text for piece in _pieces(word, scope))


def matches(text: str, pattern: str) -> bool | None:
    """Does the text match the glob pattern? None if that is not known."""
    if pattern == "*":
        return True
    return fnmatchcase(text, pattern) if _can_match(text, pattern) else None


def _can_match(text: str, pattern: str) -> bool:
    beyond_fnmatch = any(feature in pattern for feature in ("(", "[^", "[:"))
    return is_known(text, pattern) and not beyond_fnmatch and max(len(text), len(pattern)) <= _MAX_MATCHED


def compare(left: str, test: str, right: str) -> bool | None:
    """Returns the result of a numeric test such as `-gt`. None for any other test, or for an unknown number."""
    first, second = integer(left), integer(right)
    if test not in _NUMERIC_TESTS or first is None or second is None:
        return None
    return bool(_OPERATIONS[_NUMERIC_TESTS[test]](first, second))


def calculate(expression: str, scope: ShellScope) -> int | None:
    """Returns the value of an arithmetic expression, if it is known. Variables that it assigns become unknown."""
    if assigned := _ASSIGNED.findall(expression):
        for before, after in assigned:
            scope.assign(before or after, (UNKNOWN,))
        return None

    def value(node: ast.AST) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name) if (stored := integer("".join((scope.lookup(name) or ())[:1]))) is not None:
                return stored
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, operation, right) | ast.Compare(left, [operation], [right]):
                return int(_OPERATIONS[type(operation)](value(left), value(right)))
        raise ValueError

    # Only what means the same in Python is handed to its parser, which would warn of a word such as `1in`.
    if not re.fullmatch(r"[\w\s()+*/%<>=!-]{1,200}", expression) or re.search(r"\b\d+[^\W\d]", expression):
        return None
    try:
        return integer(str(value(ast.parse(" ".join(re.findall(r"\w+|[<>=!*]+|\S", expression)), mode="eval").body)))
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return None


def _pieces(word: Word, scope: ShellScope) -> Iterator[_Piece]:
    for part in word:
        for piece in _expanded(part, scope):
            scope.count_text(len(piece.text))
            yield piece


def _expanded(part: Text | Parameter | Substitution | Arithmetic, scope: ShellScope) -> Iterator[_Piece]:
    if isinstance(part, Text):
        yield _Piece(part.text, quoted=part.quoted)
    elif isinstance(part, Arithmetic):
        number = calculate(expand_text(part.expression, scope), scope)
        yield _Piece(UNKNOWN if number is None else str(number))
    elif isinstance(part, Substitution):
        output = scope.capture_output(part.body).rstrip("\n")
        if output == UNKNOWN and re.fullmatch(r"\$\([\w-]+\)", part.typed):
            output = part.typed
        yield _Piece(output, splits=not part.quoted, quoted=part.quoted)
    else:
        yield from _parameter(part, scope)


def _parameter(part: Parameter, scope: ShellScope) -> Iterator[_Piece]:
    """Expands `$name` or `${...}`."""
    if part.name in _ALL_ELEMENTS:
        index = part.name
    elif part.index:
        index = expand_text(part.index, scope)
    else:
        index = "0"
    values = _selected(scope.lookup(part.name), index, scope)
    kind = part.operator.lstrip(":")
    if part.prefix:
        values = _length(values, index) if part.prefix == "#" and not part.operator else (UNKNOWN,)
    elif kind in ("-", "=", "+") and (part.operand or values is not None):  # `${X:-}` is `$X` under `set -u`
        # A variable that nothing was seen to set is taken as unset: the script is read as it is written.
        is_set = bool("".join(values or ())) if part.operator.startswith(":") else bool(values)
        if kind == "+" and not is_known(*values or ()):
            values = (MORE,)
        elif is_set == (kind == "+"):  # the operand takes the variable's place
            pieces = list(_pieces(part.operand, scope))
            if kind == "=":
                scope.assign(part.name, ("".join(piece.text for piece in pieces),))
            yield from (piece._replace(splits=not piece.quoted) for piece in pieces)
            values = ()
        elif kind == "+":
            values = ()
    elif values is not None and (part.operator or part.operand) and kind != "?":
        values = _edited(values, part, index, scope) if part.operator else None
    if values is None:
        values = (_placeholder(part.name, index),)
    if index != "@":
        values = (" ".join(values),)
    for number, value in enumerate(values):
        yield _Piece(value, splits=not part.quoted, quoted=part.quoted, starts_word=number > 0)


def _placeholder(name: str, index: str) -> str:
    """Returns the text that stands for a parameter whose value is not known."""
    if index in _ALL_ELEMENTS:
        return MORE
    return f"${{{name}}}" if name.isidentifier() else UNKNOWN


def _selected(values: Values | None, index: str, scope: ShellScope) -> Values | None:
    """Returns the elements that an array index selects."""
    if values is None or index in _ALL_ELEMENTS:
        return values
    number = 0 if index == "0" else calculate(index, scope)
    # An unknown element may stand for several.
    if number is None or (number != 0 and not is_known(*values)):
        return (UNKNOWN,)
    return values[number:][:1]


def _length(values: Values | None, index: str) -> Values:
    if values is None or not is_known(*values):
        return (UNKNOWN,)
    return (str(len(values) if index in _ALL_ELEMENTS else len("".join(values))),)


def _edited(values: Values, part: Parameter, index: str, scope: ShellScope) -> Values | None:
    """Applies an operator that slices, trims, replaces or changes case. Returns None if the result is not known."""
    if not is_known(*values):
        return None
    if part.operator == ":":
        bounds = [calculate(bound, scope) for bound in expand_text(part.operand, scope).split(":")]
        numbers = [bound for bound in bounds if bound is not None and bound >= 0]
        if numbers != bounds or len(numbers) > 2:
            return None
        span = slice(numbers[0], sum(numbers) if len(numbers) == 2 else None)
        if part.name in _ALL_ELEMENTS:
            return (*(scope.lookup("0") or (UNKNOWN,)), *values)[span]
        return values[span] if index in _ALL_ELEMENTS else ("".join(values)[span],)
    pattern = expand_pattern(part.operand, scope)
    if part.operator in _CASE_OPERATORS and not pattern:
        return tuple(map(_CASE_OPERATORS[part.operator], values))
    if not _can_match("".join(values), pattern):
        return None
    if part.operator[0] in "#%":
        scope.count_text(len("".join(values)) * len(pattern))
        return tuple(_trimmed(value, part.operator, pattern) for value in values)
    if part.operator[0] == "/" and (plain := re.fullmatch(r"([^*?\[/#%&]+)(?:/([^*?\[/&]*))?", pattern)):
        # A quoted slash is part of the pattern, and cannot be distinguished from the separator here.
        quotes_slash = any(isinstance(text, Text) and text.quoted and "/" in text.text for text in part.operand)
        if not quotes_slash:
            return tuple(value.replace(plain[1], plain[2] or "", 1 if part.operator == "/" else -1) for value in values)
    return None


def _trimmed(value: str, trim_operator: str, pattern: str) -> str:
    """Removes the shortest (`#`, `%`) or longest (`##`, `%%`) prefix or suffix that matches."""
    lengths = range(len(value) + 1)
    takes_longest, trims_prefix = len(trim_operator) == 2, trim_operator.startswith("#")
    for length in reversed(lengths) if takes_longest else lengths:
        if trims_prefix:
            removed, kept = value[:length], value[length:]
        else:
            removed, kept = value[len(value) - length :], value[: len(value) - length]
        if fnmatchcase(removed, pattern):
            return kept
    return value
