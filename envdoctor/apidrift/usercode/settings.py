"""Reads a job's config and flags as uses: the settings that become keywords of the trainer's arguments."""

import ast
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envdoctor.apidrift.extract.symbols import dotted
from envdoctor.apidrift.model import ApiUse, ParserKind, ScriptUses, SettingsUses, UseOrigin, top_module
from envdoctor.apidrift.usercode.modules import UserCode, UserModule
from envdoctor.frameworks import framework_named
from envdoctor.jobs.launch.launchers import Launch
from envdoctor.libraries.layout import layout
from envdoctor.model.job import OTHER, Job
from envdoctor.model.settings import Marker, RawConfigs, named

_PARSERS = ("HfArgumentParser", "TrlParser")
_ARGUMENTS_CLASS = re.compile(r"transformers\.(?:\w+\.)*\w*TrainingArguments|trl\.(?:\w+\.)*(?!Model|Dataset)\w+Config")
_TRAINING_ARGUMENTS = "transformers.TrainingArguments"


class _Receiver(NamedTuple):
    """The class that a job's settings are passed to, and the parser that passes them."""

    arguments: str  # the library's class
    parser: ParserKind = "unknown"
    other_classes: tuple[str, ...] = ()  # the libraries' other classes that the parser fills
    own: frozenset[str] = frozenset()  # the settings that the program declares or reads itself


def settings_uses(configs: RawConfigs, launch: Launch | None, code: UserCode, job: Job) -> Iterator[ScriptUses]:
    """Yields the settings of each config, and of the flags, as keywords of the trainer's arguments."""
    receiver = _find_receiver(configs, launch, code, job)
    if receiver is None:
        return
    uses_by_source: dict[str, list[ApiUse]] = {}
    for key, setting in named(configs.trainer).items():
        source = setting.source
        is_unrelated_file = setting.assumed and source.line and not (code.scripts or configs.uses_trainer)
        is_in_script = source.path in code.sources
        if key.isidentifier() and key not in receiver.own and not is_in_script and not is_unrelated_file:
            use = ApiUse("keyword", receiver.arguments, keyword=key, line=source.line or 0)
            uses_by_source.setdefault(source.name, []).append(use)
    for name, uses in uses_by_source.items():
        origin = UseOrigin.CONFIG if any(use.line for use in uses) else UseOrigin.FLAGS
        # A parser is known to be strict only about flags. A config is read by another of its methods, or by the script.
        parser = receiver.parser
        if origin is UseOrigin.CONFIG and parser == "strict":
            parser = "unknown"
        yield SettingsUses(
            name, possible=tuple(uses), origin=origin, parser=parser, other_classes=receiver.other_classes
        )


def _find_receiver(configs: RawConfigs, launch: Launch | None, code: UserCode, job: Job) -> _Receiver | None:
    """Returns where the job's settings go, or None if nothing shows that they reach the trainer's arguments."""
    framework = job.facts.get("framework")
    traits = framework_named(framework).for_settings(configs.trainer)
    if traits.translates_settings or traits.patches:
        return None
    declaring = {framework, *map(top_module, code.imports)}.intersection(layout().own_settings)
    if declaring:
        own = frozenset(key for name in declaring for key in layout().own_settings[str(name)])
        return _Receiver(_TRAINING_ARGUMENTS, own=own)
    is_trl = framework == "trl" and job.facts.get("trainer") in ("sft", "dpo", "grpo")
    arguments = f"trl.{str(job.facts['trainer']).upper()}Config" if is_trl else _TRAINING_ARGUMENTS
    if code.scripts:
        return _script_receiver(code)
    if is_trl and Marker.FRAMEWORK in configs.trainer and configs.trainer[Marker.FRAMEWORK].value == "trl":
        return _Receiver(arguments, "trl", own=frozenset(["config"]))
    is_another_program = framework == OTHER or (framework is None and launch and launch.runs_module)
    return None if is_another_program else _Receiver(arguments)


def _script_receiver(code: UserCode) -> _Receiver | None:
    """Returns where a script passes its settings: through HfArgumentParser, TrlParser or `**config`."""
    classes = _ClassResolver(code)
    calls = [(module, node) for module in code.modules for node in module.nodes if isinstance(node, ast.Call)]
    parsers = [(module, call) for module, call in calls if dotted(call).endswith(_PARSERS)]
    own = {name for module in code.modules for name in _declared_names(module)}
    if not parsers:
        # As in `TrainingArguments(**config)`. The script may well remove the keys that it reads by name.
        unpacked_into = classes.bases((module, call.func) for module, call in calls if None in _keyword_names(call))
        arguments = next(filter(_ARGUMENTS_CLASS.fullmatch, unpacked_into), None)
        own.update(node.attr for module in code.modules for node in module.nodes if isinstance(node, ast.Attribute))
        return _Receiver(arguments, own=frozenset(own)) if arguments else None
    parsed = classes.bases(
        (module, parsed_class) for module, call in parsers for parsed_class in classes.parsed_by(module, call)
    )
    all_are_known = all(top_module(path) in ("transformers", "trl") for path in parsed)
    arguments = next(filter(_ARGUMENTS_CLASS.fullmatch, parsed), None)
    if arguments is None or not all_are_known:  # a class that was not read may declare any of them
        return None
    names = {name for _, call in calls for name in (getattr(call.func, "attr", ""), *_keyword_names(call))}
    parser_module, _ = parsers[0]
    is_strict = (
        len(parsers) == 1
        and any(parser_module is script for script in code.scripts)
        and "parse_args_into_dataclasses" in names
        and names.isdisjoint(("return_remaining_strings", "parse_known_args"))
        and not any(_overrides_argv(call) for _, call in calls)
    )
    other_classes = tuple(dict.fromkeys(path for path in parsed if path != arguments))
    return _Receiver(arguments, "strict" if is_strict else "unknown", other_classes, frozenset(own))


def _keyword_names(call: ast.Call) -> list[str | None]:
    """Returns the keywords of a call, with None for `**mapping`."""
    return [keyword.arg for keyword in call.keywords]


def _overrides_argv(call: ast.Call) -> bool:
    """Whether a call makes the parser see other flags than the command's."""
    is_parsing = getattr(call.func, "attr", "") == "parse_args_into_dataclasses"
    return (is_parsing and bool(call.args or "args" in _keyword_names(call))) or dotted(call).startswith("sys.argv.")


def _declared_names(module: UserModule) -> Iterator[str]:
    """Yields the fields of a module's classes, and the strings that may name an option or a key."""
    for node in module.nodes:
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            yield node.target.id
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and " " not in node.value:
            yield node.value.lstrip("-").replace("-", "_")


class _ClassResolver:
    """Follows class names through the job's own code, to the outside classes that they derive from."""

    def __init__(self, code: UserCode) -> None:
        self._code = code
        nodes = ((module, node) for module in code.modules for node in module.nodes)
        self._own = {node.name: (module, node) for module, node in nodes if isinstance(node, ast.ClassDef)}
        self._bound = {id(module): dict(_bindings(module)) for module in code.modules}

    def parsed_by(self, module: UserModule, parser: ast.Call) -> list[ast.expr]:
        """Returns the classes that a parser is constructed with."""
        listed = next(iter([*parser.args, *(keyword.value for keyword in parser.keywords)]), None)
        if isinstance(listed, ast.Name) and isinstance(bound := self._bound[id(module)].get(listed.id), ast.expr):
            listed = bound
        if isinstance(listed, ast.Tuple | ast.List):
            return listed.elts
        return [listed] if listed else []

    def bases(self, classes: Iterable[tuple[UserModule, ast.expr]]) -> list[str]:
        """Returns the dotted paths of the outside bases. One that cannot be followed keeps its name in the code."""
        paths, visited, queue = [], set(), deque(classes)
        while queue:
            module, node = queue.popleft()
            first, dot, rest = dotted(node).partition(".")
            bound = self._bound[id(module)].get(first)
            path = f"{bound}{dot}{rest}" if isinstance(bound, str) else dotted(node)
            is_outside = isinstance(bound, str) and top_module(path) and top_module(path) not in self._code.names
            name = path.rpartition(".")[2]
            if is_outside or name not in self._own:
                paths.append(path)
            elif name not in visited:
                visited.add(name)
                home, definition = self._own[name]
                queue += [(home, base) for base in definition.bases]
        return paths


def _bindings(module: UserModule) -> Iterator[tuple[str, str | ast.expr | None]]:
    """Yields each name with the path that it is imported from, the list that it is assigned, or None."""
    for node in module.nodes:
        match node:
            case ast.Import():
                yield from ((alias.asname, alias.name) for alias in node.names if alias.asname)
                packages = (top_module(alias.name) for alias in node.names if not alias.asname)
                yield from ((package, package) for package in packages)
            case ast.ImportFrom():
                origin = "." * node.level + (node.module or "")
                yield from ((alias.asname or alias.name, f"{origin}.{alias.name}") for alias in node.names)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Tuple() | ast.List()):
                yield name, node.value
            case ast.ClassDef(name=name) | ast.AugAssign(target=ast.Name(id=name)):
                yield name, None
