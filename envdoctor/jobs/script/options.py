"""Reads the options that a script declares, with argparse or dataclasses, and their values in this launch."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from envdoctor.jobs.script.syntax import UNNAMED, UNSEEN, Call, ScriptTree
from envdoctor.model.job import SWITCH_SPELLINGS
from envdoctor.model.settings import UNKNOWN, Setting, Settings, named

_PARSES_COMMAND = ("parse_args", "parse_known_args", "parse_args_into_dataclasses", "parse_args_and_config", "parse")
_PARSES_CONFIG = ("parse_args_and_config", "parse_yaml_file", "parse_json_file", "parse_dict", "parse")
_LONGEST_FLAG = 100
_MAX_BASES = 20
_CONVERTERS = {"str": str, "int": int, "float": float, "bool": bool}  # by argparse's `type`
_DATACLASS_PARSER = re.compile(r"(\w+Argument|Trl)Parser")  # HfArgumentParser, and what is built on it


class ScriptInputs(NamedTuple):
    """What a launch hands to its script."""

    flags: Settings
    config: Settings
    complete: bool  # there are no other flags or configs, so an option that is left out has its default


class ScriptOptions(NamedTuple):
    """The result of a script's own parsing of its command line and config."""

    values: dict[str, Any]  # by attribute
    namespaces: set[str]  # the variables that hold them, such as `args`
    dataclasses: list[str]  # the dotted names of those that the parser fills
    parsed: ScriptInputs  # the part of the inputs that goes into those dataclasses


def read_options(tree: ScriptTree, inputs: ScriptInputs) -> ScriptOptions:
    """Work out the values that the script's options have with these inputs."""
    dataclasses = _parsed_dataclasses(tree)
    parsers = [call for call in tree.calls if _is_parser_call(call, has_dataclasses=bool(dataclasses))]
    namespaces = _namespaces(tree, parsers)
    if any(_rewrites_options(tree, call, namespaces) for call in tree.calls):
        return ScriptOptions({}, namespaces, dataclasses, ScriptInputs({}, {}, complete=False))
    parsed = _parsed_inputs(inputs, parsers)
    values: dict[str, Any] = {}
    if dataclasses:
        if parsed.complete:
            values |= declared_fields(tree, dataclasses)
        values |= {name: _field_value(setting) for name, setting in named(parsed.config | parsed.flags).items()}
    for name, value in _argparse_values(tree, parsed):
        is_contradicted = name in values and values[name] != value
        values[name] = UNKNOWN if is_contradicted else value
    # An option that the script assigns to is unknown. A dataclass may do that to itself, in __post_init__.
    owners = namespaces | {"self"} if dataclasses else namespaces
    unchanged = {name: value for name, value in values.items() if owners.isdisjoint(tree.owners.get(name, ()))}
    return ScriptOptions(unchanged, namespaces, dataclasses, parsed)


def _parsed_inputs(inputs: ScriptInputs, parsers: list[Call]) -> ScriptInputs:
    """The part of the inputs that these calls parse."""
    reads_command = any(call.name in _PARSES_COMMAND and not _parses_own_list(call) for call in parsers)
    reads_config = any(call.name in _PARSES_CONFIG for call in parsers)
    config = inputs.config if reads_config else {}
    # A config that the script reads in some other way may end up in any of its options.
    has_unparsed_config = bool(inputs.config) and not reads_config
    complete = inputs.complete and bool(reads_command or config) and not has_unparsed_config
    return ScriptInputs(inputs.flags if reads_command else {}, config, complete)


def ancestry(tree: ScriptTree, path: str) -> list[str]:
    """A class's path, and those of all the bases that the script gives it, the nearest first."""
    found = [path]
    for name in found:  # the list grows as it is read
        if (definition := tree.classes.get(name)) and len(found) < _MAX_BASES:
            found += [base for base in map(tree.path, definition.bases[:_MAX_BASES]) if base not in found]
    return found


def declared_fields(tree: ScriptTree, classes: list[str]) -> dict[str, Any]:
    """The fields that the script's own part of these classes declares, with their defaults."""
    fields: dict[str, Any] = {}
    for name in dict.fromkeys(name for path in classes for name in ancestry(tree, path)):
        for statement in tree.classes[name].body if name in tree.classes else []:
            if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
                default = statement.value
                if isinstance(default, ast.Call):  # field(default=...)
                    default = tree.keywords(default).get("default")
                fields.setdefault(statement.target.id, tree.value(default) if default else UNKNOWN)
    return fields


def _parsed_dataclasses(tree: ScriptTree) -> list[str]:
    """The dotted names of the dataclasses that the script gives to HfArgumentParser or its like."""
    for call in tree.calls:
        if _DATACLASS_PARSER.fullmatch(call.name):
            given = tree.keywords(call.node).get("dataclass_types") or next(iter(call.node.args), None)
            if listed := given and tree.resolve(given):
                return list(map(tree.path, listed.elts if isinstance(listed, ast.Tuple | ast.List) else [listed]))
    return []


def _is_parser_call(call: Call, *, has_dataclasses: bool) -> bool:
    if call.name == "parse":  # subclasses of HfArgumentParser call it so, but so do many other things
        return has_dataclasses and not call.node.args
    return call.name in (*_PARSES_COMMAND, *_PARSES_CONFIG) and isinstance(call.node.func, ast.Attribute)


def _parses_own_list(call: Call) -> bool:
    """Whether a parser is given a list of the script's own in place of the command line."""
    return bool(call.node.args) or any(keyword.arg in ("args", "namespace") for keyword in call.node.keywords)


def _namespaces(tree: ScriptTree, parsers: list[Call]) -> set[str]:
    """The variables that a parser's result flows into, through assignments, parameters and returns."""
    flows: dict[str, list[str]] = defaultdict(list)  # from a variable or function to those that get its value
    for name, origins in (*tree.origins.items(), *tree.returns.items()):
        for origin in origins:
            for part in origin.elts if isinstance(origin, ast.Tuple) else [origin]:
                part = part.value if isinstance(part, ast.Subscript) else part
                part = part.func if isinstance(part, ast.Call) else part
                if isinstance(part, ast.Name | ast.Attribute):
                    flows[tree.path(part)].append(name)
    namespaces: set[str] = set()
    pending = [call.path for call in parsers]
    while pending:
        reached = flows.pop(pending.pop(), [])
        namespaces.update(reached)
        pending += reached
    return namespaces - {UNNAMED}


def _rewrites_options(tree: ScriptTree, call: Call, namespaces: set[str]) -> bool:
    """Whether a call sets options whose names cannot be seen, as when a YAML file is merged into them."""
    match call.node:
        case ast.Call(func=ast.Name(id="setattr"), args=[target, *_]):
            return tree.path(target) in namespaces
        case ast.Call(func=ast.Attribute(attr="update", value=ast.Attribute(attr="__dict__", value=target))):
            return tree.path(target) in namespaces
        case ast.Call(func=ast.Attribute(attr="update", value=ast.Call(func=ast.Name(id="vars"), args=[target]))):
            return tree.path(target) in namespaces
    if call.path not in tree.origins:  # `args = merged(args)`, with a function from elsewhere
        given = (tree.path(argument) for argument in call.node.args)
        if any(name in namespaces and call.node in tree.origins.get(name, ()) for name in given):
            return True
    if call.name == "ArgumentParser":
        has_other_inputs = not tree.keywords(call.node).keys().isdisjoint(("fromfile_prefix_chars", "argument_default"))
        is_from_argparse = call.path.partition(".")[0] in ("argparse", "ArgumentParser")
        return has_other_inputs or not is_from_argparse
    return call.name == "set_defaults" and UNSEEN in tree.keywords(call.node)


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


def _argparse_values(tree: ScriptTree, inputs: ScriptInputs) -> Iterator[tuple[str, Any]]:
    """The attribute and value of each `add_argument`."""
    declarations = []
    for call in tree.calls:
        if call.name == "set_defaults":
            yield from ((name, UNKNOWN) for name in tree.keywords(call.node))
        elif call.name == "add_argument":
            names = [name for name in map(tree.value, call.node.args) if isinstance(name, str)]
            names.sort(key=lambda name: not name.startswith("--"))
            if names and names[0].startswith("-"):
                declarations.append((call, [name.lstrip("-").replace("-", "_") for name in names]))
    declared = {name for _, names in declarations for name in names}
    # The reader of flags takes a bare --no_x for x=False, so of --x and --no_x it keeps only the later.
    flags = {f"no_{name}" if setting.value is False else name: setting for name, setting in named(inputs.flags).items()}
    maybe_overwritten = {*named(inputs.flags), *(f"no_{name}" for name in named(inputs.flags))} - flags.keys()
    abbreviations = flags.keys() - declared  # argparse takes any unambiguous prefix of a flag
    for call, names in declarations:
        keywords = tree.keywords(call.node)
        attribute = tree.value(keywords["dest"]) if "dest" in keywords else names[0]
        if not isinstance(attribute, str):
            continue
        given = next((flags[name] for name in names if name in flags), None)
        prefixes = (name[:end] for name in names for end in range(len(name[:_LONGEST_FLAG])))
        may_be_given = not inputs.complete or not maybe_overwritten.isdisjoint(names)
        if not abbreviations.isdisjoint(prefixes) or (may_be_given and not given):
            yield attribute, UNKNOWN
        else:
            yield attribute, _argparse_value(tree, keywords, given)


def _argparse_value(tree: ScriptTree, keywords: dict[str, ast.expr], given: Setting | None) -> Any:
    """The value of one option, from the keywords of its `add_argument` and the flag, if that is given."""
    action = tree.value(keywords["action"]) if "action" in keywords else "store"
    if UNSEEN in keywords or action not in ("store", "store_true", "store_false"):
        return UNKNOWN
    if given:
        if action != "store":
            return action == "store_true"
        if given.is_computed or not isinstance(given.value, str) or "nargs" in keywords:
            return UNKNOWN
        return _converted(tree, keywords, given.value)
    if "default" not in keywords:
        return None if action == "store" else action == "store_false"
    default = tree.value(keywords["default"])
    return _converted(tree, keywords, default) if isinstance(default, str) else default


def _converted(tree: ScriptTree, keywords: dict[str, ast.expr], text: str) -> Any:
    """Text as the option's `type` converts it. With type=bool, "False" is true, as it is for the job."""
    type_name = tree.path(keywords["type"]) if "type" in keywords else "str"
    try:
        return _CONVERTERS[type_name](text)
    except (KeyError, ValueError):
        return UNKNOWN
