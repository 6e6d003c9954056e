"""Parses a YAML or JSON config into settings that know their lines."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from envdoctor.model.errors import EnvdoctorError, RefusedInputError
from envdoctor.model.settings import LONGEST_PATH, Setting, Settings
from envdoctor.model.source import Source

MAX_VALUES = 50_000  # with every alias written out
MAX_DEPTH = 40
_CHARACTERS_A_VALUE = 100  # a longer text counts as several
_LONGEST_NUMBER = 100  # characters

_TAB_INDENT = re.compile(r"^ *\t", re.MULTILINE)
_WIDE_SPACE = re.compile("[\u00a0\u2002-\u200a\u202f\u3000]")
_WIDE_SPACE_IN_SYNTAX = re.compile(f"^(?: *-?|[^#\n:]*: ?){_WIDE_SPACE.pattern}", re.MULTILINE)
_JSON_COMMENT = re.compile(r'^[ \t]*(?://|#|/\*.{0,300}\*/$).*|(?<=[ \t,{])//[^"\n]{0,300}$', re.MULTILINE)
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]\w\w")
_CURLY_QUOTES = tuple("\u201c\u201d\u201e\u2018\u2019")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def construct_scalar(self, node: yaml.ScalarNode) -> Any:
        text = super().construct_scalar(node)
        if node.tag.endswith((":int", ":float")) and len(text) > _LONGEST_NUMBER:
            raise ValueError  # 1:59:59:... takes quadratic time, and Python refuses to print a huge 0x...
        return text


class Document(NamedTuple):
    settings: Settings
    whitespace_errors: list[Setting]  # mended here, though the program that the file is meant for would trip over them


def parse_document(text: str, name: str) -> Document:
    whitespace_errors = []
    if space := _WIDE_SPACE_IN_SYNTAX.search(text):
        whitespace_errors.append(Setting("a no-break space", Source("file", name, _line_at(text, space.start()))))
        text = _WIDE_SPACE.sub(" ", text)
    if _JSON_COMMENT.sub("", text).lstrip().startswith("{"):
        return Document(_parse_braces(text, name), whitespace_errors)
    try:
        return Document(_parse(text, name), whitespace_errors)
    except EnvdoctorError as error:
        if isinstance(error, RefusedInputError) or not (tab := _TAB_INDENT.search(text)):
            raise
    whitespace_error = Setting("a tab in the indentation", Source("file", name, _line_at(text, tab.start())))
    readings = []
    for width in (2, 4):
        with suppress(EnvdoctorError):
            readings.append(_parse(text.expandtabs(width), name))
    if readings and readings[0].keys() == readings[-1].keys():  # else the nesting depends on a tab's width
        return Document(readings[0], [*whitespace_errors, whitespace_error])
    raise EnvdoctorError(f"{whitespace_error.place}: indented with a tab, which YAML forbids. Use spaces.")


def parse_json(text: str, name: str) -> Any:
    """For files that programs write, where no line is wanted but that of a mistake."""
    try:
        return json.loads(_without_surrogates(text))
    except json.JSONDecodeError as error:
        raise EnvdoctorError(f"{name}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise RefusedInputError(f"{name} holds a number or a nesting too large to read") from None


def _without_surrogates(json_text: str) -> str:
    """JSON writes an emoji as two of them. YAML refuses those, and one alone cannot be encoded again."""
    return _ESCAPED_SURROGATE.sub(r"\\ufffd", json_text)


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _parse_braces(text: str, name: str) -> Settings:
    """JSON is YAML but for its tabs, and only the YAML parser tells lines. DeepSpeed also allows comments."""
    plain = _without_surrogates(_JSON_COMMENT.sub("", text).replace("\t", " "))
    try:
        return _parse(plain, name)
    except EnvdoctorError as refusal:
        if isinstance(refusal.__cause__, yaml.YAMLError):
            parse_json(plain, name)  # its words suit the file better
        raise


def _parse(text: str, name: str) -> Settings:
    try:
        _refuse_excess(text, name)
        loader = _Loader(text)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise EnvdoctorError(f"{name}, line 1: this is not a config: it holds no `key: value` lines")
        return dict(_settings_in(loader, root, name, ""))
    except yaml.MarkedYAMLError as error:
        last = _line_at(text, len(text.rstrip()))  # the end of the file counts as a line of its own
        line, start = (min(mark.line + 1, last) if mark else 0 for mark in (error.problem_mark, error.context_mark))
        begun = f" ({error.context}, from line {start})" if 0 < start < line else ""
        raise EnvdoctorError(f"{name}, line {line or 1}: {error.problem}{begun}") from error
    except yaml.reader.ReaderError as error:
        line = _line_at(text, error.position)
        raise EnvdoctorError(f"{name}, line {line}: a control character, which YAML forbids") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise EnvdoctorError(f"{name} is not YAML or JSON: {str(error).splitlines()[0]}") from None


def _refuse_excess(text: str, name: str) -> None:
    """Measure the document as it streams past, before any alias is followed."""
    total = 0
    sizes: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, total))
            sizes[event.anchor] = MAX_VALUES  # until it is closed, an alias to it is endless
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = total - before + 1
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // _CHARACTERS_A_VALUE
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent | yaml.ScalarEvent) else 1
        if total > MAX_VALUES:
            excess = f"more than the limit of {MAX_VALUES:,} values, counting what its aliases expand to"
        elif len(unclosed) > MAX_DEPTH:
            excess = f"nested deeper than the limit of {MAX_DEPTH} levels"
        else:
            continue
        raise RefusedInputError(f"{name}, line {event.start_mark.line + 1 if event.start_mark else 1}: {excess}")


def _settings_in(loader: Any, mapping: yaml.MappingNode, name: str, prefix: str) -> Iterator[tuple[str, Setting]]:
    loader.flatten_mapping(mapping)  # resolves <<
    # A repeated key replaces the earlier one, as it does for the program that reads the file.
    pairs = {key.value: (key, node) for key, node in mapping.value if isinstance(key, yaml.ScalarNode)}
    for word, (key, node) in pairs.items():
        source = Source("file", name, key.start_mark.line + 1)
        for each in (key, node):
            if isinstance(each, yaml.ScalarNode) and not each.style and each.value.startswith(_CURLY_QUOTES):
                raise EnvdoctorError(f"{source.place}: {each.value[:60]} has curly quotes. Use straight ones.")
        try:
            value = loader.construct_object(node, deep=True)
        except (ValueError, LookupError, AttributeError):  # what PyYAML raises for 2024-13-01 or `!!bool x`
            raise EnvdoctorError(f"{source.place}: {word} has a value that YAML cannot read") from None
        yield f"{prefix}{word}", Setting(value, source, strict=True)
        if isinstance(node, yaml.MappingNode) and len(prefix + word) <= LONGEST_PATH:
            yield from _settings_in(loader, node, name, f"{prefix}{word}.")
