"""Splits shell text into commands, following its plain variables. What only a shell could know keeps a `$`."""

import re
from collections.abc import Iterator

from envdoctor.model.errors import EnvdoctorError, RefusedInputError

Variables = dict[str, str]

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_COMPUTED = "$_"
MAX_KIB = 128
_MAX_EXPANSION = 2**16
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-? *['\"]?(\w+)")
_SUBSTITUTION = re.compile(r"\$\((?:[^()]|\([^()]*\))*\)|`[^`\n]*`")
_PIECE = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|\$\{[^{}\n]*\}|[^\s'"\\;&|()<>]"""
_TOKEN = re.compile(
    rf"""(?P<blank>[^\S\n]+|\\\n|\#[^\n]*)
    |(?P<redirection>[\d&]?[<>]+&?[^\S\n]*(?:{_PIECE})*)
    |(?P<array>[A-Za-z_]\w*\+?=)\((?P<items>[^()]*)\)
    |(?P<word>(?:{_PIECE})+)
    |(?P<end>[\n;&|()])
    |(?P<unclosed>['"])""",
    re.VERBOSE | re.DOTALL,
)
_VARIABLE = re.compile(r"\\([$\"\\])|\$\{(\w+)(?:\[[@*]\])?(?::?[-=]([^{}]*))?\}|\$(\w+|@)")
_QUOTED = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)""", re.DOTALL)
_OPENERS, _CLOSERS = ("if", "case", "for", "while", "until"), ("fi", "esac", "done")
_NOISE = ("then", "else", "do", "{", "}", "!", "export", "local", "readonly", "declare")


def commands(text: str, name: str, variables: Variables) -> Iterator[list[str]]:
    """The words of each command. Assignments update `variables` as they are passed."""
    depth = 0
    for words in _split(text, name, variables):
        depth += (words[0] in _OPENERS) - (words[0] in _CLOSERS)
        while words and words[0] in _NOISE:
            del words[0]
        assignments = [ASSIGNMENT.fullmatch(word) for word in words]
        if not all(assignments):
            yield words
            continue
        for variable, appends, value in (match.groups() for match in assignments if match):
            value = variables.get(variable, "") + value if appends else value
            # Whether a branch is taken is not known here.
            variables[variable] = _COMPUTED if depth > 0 or len(value) > _MAX_EXPANSION else value


def _split(text: str, name: str, variables: Variables) -> Iterator[list[str]]:
    if len(text) > MAX_KIB * 2**10:
        raise RefusedInputError(f"{name} is larger than the limit of {MAX_KIB} KiB for a shell script")
    text = re.sub(r"\\[^\S\n]+\n", "\\\\\n", _without_here_documents(text))  # pasted lines gain trailing spaces
    text = _SUBSTITUTION.sub(lambda match: _COMPUTED + "\\\n" * match[0].count("\n"), text)
    words: list[str] = []
    room = 8 * MAX_KIB * 2**10

    def expanded(raw: str) -> list[str]:
        nonlocal room
        found = _expand(raw, variables)
        room -= sum(map(len, found))
        if room < 0:
            raise RefusedInputError(f"{name}: its variables expand to more than the limit of {8 * MAX_KIB} KiB")
        return found

    for token in _TOKEN.finditer(f"{text}\n"):
        if token["unclosed"]:
            line = text.count("\n", 0, token.start()) + 1
            raise EnvdoctorError(f"{name}, line {line}: the quote {token[0]} is never closed")
        if token["array"]:
            items = [each["word"] for each in _TOKEN.finditer(token["items"]) if each["word"]]
            words.append(f"{token['array']} {' '.join(word for raw in items for word in expanded(raw))}")
        elif token["word"]:
            words += expanded(token["word"])
        elif token["end"] and words:
            yield words
            words = []


def _without_here_documents(text: str) -> str:
    lines, closer = [], None
    for line in text.split("\n"):
        lines.append("" if closer else line)
        if closer:
            closer = None if line.strip() == closer else closer
        elif (opened := _HERE_DOCUMENT.search(line.partition("#")[0])) and not opened[1].isdigit():
            closer = opened[1]
    return "\n".join(lines)


def _expand(raw: str, variables: Variables) -> list[str]:
    """One word as typed, to the words that a program receives."""
    room = _MAX_EXPANSION

    def value(match: re.Match[str]) -> str:
        nonlocal room
        escaped, braced, default, plain = match.groups()
        found = escaped or variables.get(braced or plain, match[0] if default is None else default.strip("\"'"))
        room -= len(found)
        return found if room > 0 else _COMPUTED

    text = ""
    splits = not ASSIGNMENT.match(raw)
    for part in _QUOTED.split(re.sub(r"""(?<=:-)["']([^"'{}]*)["'](?=\})""", r"\1", raw.replace("\\\n", ""))):
        if part.startswith("'"):
            text += part[1:-1]
        elif part.startswith("\\"):
            text += part[1:]
        elif part.startswith('"') and "[@]" not in part and part != '"$@"':
            text += _VARIABLE.sub(value, part[1:-1])
        else:
            expanded = _VARIABLE.sub(value, part.strip('"'))
            text += re.sub(r"\s+", "\0", expanded) if splits else expanded
    return [word for word in text.split("\0") if word] or ([""] if raw in ('""', "''") else [])
