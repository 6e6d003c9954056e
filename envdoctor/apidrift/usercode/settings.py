"""What a job's config and flags ask of the libraries: the settings that become keywords of the trainer's arguments."""

import ast
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envdoctor.apidrift.extract.symbols import dotted
from envdoctor.apidrift.model import Script, Step, top
from envdoctor.apidrift.parser import Parser, SettingsScript
from envdoctor.apidrift.usercode.modules import Module, OwnCode
from envdoctor.frameworks import framework_named
from envdoctor.jobs.launch.launchers import Launch
from envdoctor.libraries.layout import layout
from envdoctor.model.job import OTHER, Job
from envdoctor.model.settings import Marker, RawConfigs, named

_PARSERS = ("HfArgumentParser", "TrlParser")
_ARGUMENTS = re.compile(r"transformers\.(?:\w+\.)*\w*TrainingArguments|trl\.(?:\w+\.)*(?!Model|Dataset)\w+Config")
_DEFAULT = "transformers.TrainingArguments"


class _Receiver(NamedTuple):
    """What takes the settings."""

    arguments: str  # the library's class
    parser: Parser = "unknown"
    beside: tuple[str, ...] = ()  # the libraries' other classes that the parser fills
    own: frozenset[str] = frozenset()  # the settings that the program declares or reads itself


def settings_needs(setup: RawConfigs, launch: Launch | None, code: OwnCode, job: Job) -> Iterator[Script]:
    steps: dict[str, list[Step]] = {}
    receiver = _receiver(setup, launch, code, job)
    if receiver is None:
        return
    for key, setting in named(setup.trainer).items():
        source, line = setting.source.name, setting.source.line
        is_foreign = setting.assumed and line and not (code.scripts or setup.uses_trainer)  # some other tool's file
        if (
            key.isidentifier()
            and key not in receiver.own
            and setting.source.path not in code.sources
            and not is_foreign
        ):
            steps.setdefault(source, []).append(Step("keyword", receiver.arguments, True, key, line or 0))
    for source, found in steps.items():
        is_config = any(step.line for step in found)
        # A config is read by another of the parser's methods, or by the script.
        parser: Parser = "unknown" if is_config and receiver.parser == "strict" else receiver.parser
        yield SettingsScript(source, possible=tuple(found), parser=parser, beside=receiver.beside)


def _receiver(setup: RawConfigs, launch: Launch | None, code: OwnCode, job: Job) -> _Receiver | None:
    """None where nothing shows that the settings reach the trainer's arguments."""
    framework = job.facts.get("framework")
    traits = framework_named(framework).for_settings(setup.trainer)
    if traits.translates_settings or traits.patches:
        return None
    declaring = {framework, *map(top, code.imports)}.intersection(layout().own_settings)
    if declaring:
        return _Receiver(_DEFAULT, own=frozenset(key for each in declaring for key in layout().own_settings[str(each)]))
    is_trl = framework == "trl" and job.facts.get("trainer") in ("sft", "dpo", "grpo")
    arguments = f"trl.{str(job.facts['trainer']).upper()}Config" if is_trl else _DEFAULT
    if code.scripts:
        return _of_script(code)
    if is_trl and Marker.FRAMEWORK in setup.trainer and setup.trainer[Marker.FRAMEWORK].value == "trl":
        return _Receiver(arguments, "trl", own=frozenset(["config"]))
    is_another_program = framework == OTHER or (framework is None and launch and "m" in launch.flags)
    return None if is_another_program else _Receiver(arguments)


def _of_script(code: OwnCode) -> _Receiver | None:
    classes = _Classes(code)
    calls = [(module, node) for module in code.modules for node in module.nodes if isinstance(node, ast.Call)]
    parsers = [(module, call) for module, call in calls if dotted(call).endswith(_PARSERS)]
    own = {word for module in code.modules for word in _declared(module)}
    if not parsers:
        # As in `TrainingArguments(**config)`. What the script reads by name, it may well take out first.
        spread = classes.bases((module, call.func) for module, call in calls if None in _keywords(call))
        arguments = next(filter(_ARGUMENTS.fullmatch, spread), None)
        own.update(node.attr for module in code.modules for node in module.nodes if isinstance(node, ast.Attribute))
        return _Receiver(arguments, own=frozenset(own)) if arguments else None
    parsed = classes.bases((module, each) for module, call in parsers for each in classes.parsed_by(module, call))
    seen_all = all(top(path) in ("transformers", "trl") for path in parsed)
    arguments = next(filter(_ARGUMENTS.fullmatch, parsed), None)
    if arguments is None or not seen_all:  # a class that was not read may declare any of them
        return None
    words = {word for _, call in calls for word in (getattr(call.func, "attr", ""), *_keywords(call))}
    is_strict = (
        len(parsers) == 1
        and any(parsers[0][0] is script for script in code.scripts)
        and "parse_args_into_dataclasses" in words
        and words.isdisjoint(("return_remaining_strings", "parse_known_args"))
        and not any(_chooses_the_flags(call) for _, call in calls)
    )
    beside = tuple(dict.fromkeys(path for path in parsed if path != arguments))
    return _Receiver(arguments, "strict" if is_strict else "unknown", beside, frozenset(own))


def _keywords(call: ast.Call) -> list[str | None]:
    return [each.arg for each in call.keywords]


def _chooses_the_flags(call: ast.Call) -> bool:
    """Is the parser given other flags than the command's?"""
    is_parsing = getattr(call.func, "attr", "") == "parse_args_into_dataclasses"
    return (is_parsing and bool(call.args or "args" in _keywords(call))) or dotted(call).startswith("sys.argv.")


def _declared(module: Module) -> Iterator[str]:
    """The fields, options and keys that a module spells out."""
    for node in module.nodes:
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            yield node.target.id
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and " " not in node.value:
            yield node.value.lstrip("-").replace("-", "_")


class _Classes:
    """Follows the names of classes through the job's own code, to those from outside that they are built on."""

    def __init__(self, code: OwnCode) -> None:
        self._code = code
        nodes = ((module, node) for module in code.modules for node in module.nodes)
        self._own = {node.name: (module, node) for module, node in nodes if isinstance(node, ast.ClassDef)}
        self._bound = {id(module): dict(_bindings(module)) for module in code.modules}

    def parsed_by(self, module: Module, parser: ast.Call) -> list[ast.expr]:
        listed = next(iter([*parser.args, *(each.value for each in parser.keywords)]), None)
        if isinstance(listed, ast.Name) and isinstance(bound := self._bound[id(module)].get(listed.id), ast.expr):
            listed = bound
        return listed.elts if isinstance(listed, ast.Tuple | ast.List) else [listed] if listed else []

    def bases(self, classes: Iterable[tuple[Module, ast.expr]]) -> list[str]:
        """Their dotted paths. One that cannot be followed keeps the name that the code has for it."""
        paths, seen, queue = [], set(), deque(classes)
        while queue:
            module, node = queue.popleft()
            first, dot, rest = dotted(node).partition(".")
            bound = self._bound[id(module)].get(first)
            path = f"{bound}{dot}{rest}" if isinstance(bound, str) else dotted(node)
            is_outside = isinstance(bound, str) and top(path) and top(path) not in self._code.names
            name = path.rpartition(".")[2]
            if is_outside or name not in self._own:
                paths.append(path)
            elif name not in seen:
                seen.add(name)
                home, definition = self._own[name]
                queue += [(home, base) for base in definition.bases]
        return paths


def _bindings(module: Module) -> Iterator[tuple[str, str | ast.expr | None]]:
    """Each name with the path that it is imported from, or the list that it is given. The last one holds."""
    for node in module.nodes:
        match node:
            case ast.Import():
                yield from ((each.asname, each.name) for each in node.names if each.asname)
                yield from ((top(each.name), top(each.name)) for each in node.names if not each.asname)
            case ast.ImportFrom():
                origin = "." * node.level + (node.module or "")
                yield from ((each.asname or each.name, f"{origin}.{each.name}") for each in node.names)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Tuple() | ast.List()):
                yield name, node.value
            case ast.ClassDef(name=name) | ast.AugAssign(target=ast.Name(id=name)):
                yield name, None
