"""The options that a script declares, with argparse or dataclasses, and their values in this launch."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from envdoctor.jobs.script.syntax import MORE, Call, ScriptTree
from envdoctor.model.job import SWITCH_SPELLINGS
from envdoctor.model.settings import UNKNOWN, Setting, Settings, named

_PARSES_COMMAND = ("parse_args", "parse_known_args", "parse_args_into_dataclasses", "parse_args_and_config", "parse")
_PARSES_CONFIG = ("parse_args_and_config", "parse_yaml_file", "parse_json_file", "parse_dict", "parse")
_LONGEST_FLAG = 100
_DATACLASS_PARSER = re.compile(r"(\w+Argument|Trl)Parser")  # HfArgumentParser, and what is built on it


class Inputs(NamedTuple):
    """What a launch hands to its script."""

    flags: Settings
    config: Settings
    complete: bool  # there are no other flags or configs, so an option that is left out has its default


class Options(NamedTuple):
    values: dict[str, Any]  # by attribute
    namespaces: set[str]  # the names that hold them
    dataclasses: list[str]  # the paths of those that the parser fills
    parsed: Inputs  # the part of the inputs that goes into those dataclasses


def read_options(source: ScriptTree, inputs: Inputs) -> Options:
    dataclasses = _parsed_dataclasses(source)
    parsers = [call for call in source.calls if _is_parsing(call, bool(dataclasses))]
    namespaces = _holders(source, parsers)
    reads_command = any(call.name in _PARSES_COMMAND and not _is_given_words(call) for call in parsers)
    reads_config = any(call.name in _PARSES_CONFIG for call in parsers)
    config = inputs.config if reads_config else {}
    # A config that the script reads in some other way may end up in any of its options.
    complete = inputs.complete and bool(reads_command or config) and (reads_config or not inputs.config)
    parsed = Inputs(inputs.flags if reads_command else {}, config, complete)
    values: dict[str, Any] = {}
    if any(_rewrites_options(source, call, namespaces) for call in source.calls):
        return Options(values, namespaces, dataclasses, Inputs({}, {}, False))
    if dataclasses:
        values |= {name: default for name, default in declared_fields(source, dataclasses).items() if complete}
        values |= {name: _field_value(setting) for name, setting in named(parsed.config | parsed.flags).items()}
    for name, value in _argparse_values(source, parsed):
        values[name] = value if name not in values or values[name] == value else UNKNOWN
    holders = namespaces | {"self"} if dataclasses else namespaces  # a dataclass may change its fields in __post_init__
    values = {name: value for name, value in values.items() if holders.isdisjoint(source.altered.get(name, ()))}
    return Options(values, namespaces, dataclasses, parsed)


def ancestry(source: ScriptTree, path: str) -> list[str]:
    """A class's path, and those of all the bases that the script gives it, the nearest first."""
    found = [path]
    for name in found:
        if (definition := source.classes.get(name)) and len(found) < 20:
            found += [base for base in map(source.path, definition.bases[:20]) if base not in found]
    return found


def declared_fields(source: ScriptTree, classes: list[str]) -> dict[str, Any]:
    """The fields that the script's own part of these classes declares, with their defaults."""
    fields: dict[str, Any] = {}
    for name in dict.fromkeys(name for path in classes for name in ancestry(source, path)):
        for line in source.classes[name].body if name in source.classes else []:
            if isinstance(line, ast.AnnAssign) and isinstance(line.target, ast.Name):
                default = line.value
                if isinstance(default, ast.Call):  # field(default=...)
                    default = source.keywords(default).get("default")
                fields.setdefault(line.target.id, source.value(default) if default else UNKNOWN)
    return fields


def _parsed_dataclasses(source: ScriptTree) -> list[str]:
    for call in source.calls:
        if _DATACLASS_PARSER.fullmatch(call.name):
            given = source.keywords(call.node).get("dataclass_types") or next(iter(call.node.args), None)
            if listed := given and source.resolve(given):
                return list(map(source.path, listed.elts if isinstance(listed, ast.Tuple | ast.List) else [listed]))
    return []


def _is_parsing(call: Call, has_dataclasses: bool) -> bool:
    if call.name == "parse":  # subclasses of HfArgumentParser call it so, but so do many other things
        return has_dataclasses and not call.node.args
    return call.name in (*_PARSES_COMMAND, *_PARSES_CONFIG) and isinstance(call.node.func, ast.Attribute)


def _is_given_words(call: Call) -> bool:
    """Does it parse a list of the script's own in place of the command line?"""
    return bool(call.node.args) or any(keyword.arg in ("args", "namespace") for keyword in call.node.keywords)


def _holders(source: ScriptTree, parsers: list[Call]) -> set[str]:
    """The names that a parser's result flows into, through assignments, parameters and returns."""
    flows: dict[str, list[str]] = defaultdict(list)
    for name, origins in (*source.origins.items(), *source.returns.items()):
        for origin in origins:
            for part in origin.elts if isinstance(origin, ast.Tuple) else [origin]:
                part = part.value if isinstance(part, ast.Subscript) else part
                part = part.func if isinstance(part, ast.Call) else part
                if isinstance(part, ast.Name | ast.Attribute):
                    flows[source.path(part)].append(name)
    holders: set[str] = set()
    pending = [call.path for call in parsers]
    while pending:
        reached = flows.pop(pending.pop(), [])
        holders.update(reached)
        pending += reached
    return holders - {"?"}


def _rewrites_options(source: ScriptTree, call: Call, namespaces: set[str]) -> bool:
    """Does it set options whose names cannot be seen, as when a YAML file is merged into them?"""
    match call.node:
        case ast.Call(func=ast.Name(id="setattr"), args=[target, *_]):
            return source.path(target) in namespaces
        case ast.Call(func=ast.Attribute(attr="update", value=ast.Attribute(attr="__dict__", value=target))):
            return source.path(target) in namespaces
        case ast.Call(func=ast.Attribute(attr="update", value=ast.Call(func=ast.Name(id="vars"), args=[target]))):
            return source.path(target) in namespaces
    if call.path not in source.origins:  # `args = merged(args)`, with a function from elsewhere
        given = (source.path(argument) for argument in call.node.args)
        if any(name in namespaces and call.node in source.origins.get(name, ()) for name in given):
            return True
    if call.name == "ArgumentParser":
        takes_more = {"fromfile_prefix_chars", "argument_default"} & source.keywords(call.node).keys()
        return bool(takes_more) or call.path.partition(".")[0] not in ("argparse", "ArgumentParser")
    return call.name == "set_defaults" and MORE in source.keywords(call.node)


def _field_value(setting: Setting) -> Any:
    """What HfArgumentParser makes of a flag or a config's value, as far as its spelling tells."""
    if setting.is_computed:
        return UNKNOWN
    if setting.strict or not isinstance(setting.value, str):
        return setting.value
    for convert in (int, float):
        with suppress(ValueError):
            return convert(setting.value)
    # `no` is also a strategy, and `t` a switch that is on, which only the field's type tells apart.
    if setting.lower_text in ("true", "false"):
        return SWITCH_SPELLINGS[setting.lower_text]
    return UNKNOWN if setting.lower_text in ("yes", "no", "y", "n", "t", "f") else setting.value


def _argparse_values(source: ScriptTree, inputs: Inputs) -> Iterator[tuple[str, Any]]:
    """The attribute and value of each `add_argument`."""
    declarations = []
    for call in source.calls:
        if call.name == "set_defaults":
            yield from ((name, UNKNOWN) for name in source.keywords(call.node))
        elif call.name == "add_argument":
            names = [name for name in map(source.value, call.node.args) if isinstance(name, str)]
            names.sort(key=lambda name: not name.startswith("--"))
            if names and names[0].startswith("-"):
                declarations.append((call, [name.lstrip("-").replace("-", "_") for name in names]))
    declared = {name for _, names in declarations for name in names}
    # The reader of flags takes a bare --no_x for x=False, so of --x and --no_x it keeps only the later.
    flags = {f"no_{name}" if setting.value is False else name: setting for name, setting in named(inputs.flags).items()}
    doubtful = {*named(inputs.flags), *(f"no_{name}" for name in named(inputs.flags))} - flags.keys()
    abbreviations = flags.keys() - declared
    for call, names in declarations:
        keywords = source.keywords(call.node)
        attribute = source.value(keywords["dest"]) if "dest" in keywords else names[0]
        given = next((flags[name] for name in names if name in flags), None)
        abbreviated = any(name[:end] in abbreviations for name in names for end in range(len(name[:_LONGEST_FLAG])))
        may_be_given = not inputs.complete or not doubtful.isdisjoint(names)
        if isinstance(attribute, str):
            unknown = abbreviated or (may_be_given and not given)
            yield attribute, UNKNOWN if unknown else _argparse_value(source, keywords, given)


def _argparse_value(source: ScriptTree, keywords: dict[str, ast.expr], given: Setting | None) -> Any:
    action = source.value(keywords["action"]) if "action" in keywords else "store"
    if MORE in keywords or action not in ("store", "store_true", "store_false"):
        return UNKNOWN
    if given and action != "store":
        return action == "store_true"
    if given:
        text = given.value
        if given.is_computed or not isinstance(text, str) or "nargs" in keywords:
            return UNKNOWN
    elif "default" not in keywords:
        return None if action == "store" else action == "store_false"
    elif not isinstance(text := source.value(keywords["default"]), str):
        return text
    # With type=bool, "False" is true. That is argparse's doing, and so it is what the job gets.
    kind = source.path(keywords["type"]) if "type" in keywords else "str"
    try:
        return {"str": str, "int": int, "float": float, "bool": bool}[kind](text)
    except (KeyError, ValueError):
        return UNKNOWN
