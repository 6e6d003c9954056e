"""Reads which trainer a script uses, and the arguments that it gives it."""

import ast
import re
from typing import NamedTuple

from envdoctor.frameworks import FRAMEWORKS, PATCHING_FRAMEWORKS
from envdoctor.frameworks.shared.framework import Framework
from envdoctor.frameworks.shared.training_arguments import (
    LEFT_TO_SCRIPTS,
    MAIN_FIELDS,
    SHARDING_FIELDS,
    TRAINER_FIELDS,
    TRL_FIELDS,
)
from envdoctor.jobs.script.collector import ScriptCollector, common_value
from envdoctor.jobs.script.options import declared_fields
from envdoctor.jobs.script.syntax import UNSEEN, Call
from envdoctor.model.job import OTHER
from envdoctor.model.settings import UNKNOWN, Marker

_TRL_PREFIXES = "SFT|DPO|GRPO|KTO|ORPO|CPO|RLOO|PPO|Reward|PRM|GKD|BCO|XPO|OnlineDPO|NashMD"
_TRL_CLASS = re.compile(rf"(?:{_TRL_PREFIXES})(?:Trainer|Config)")
_TRL_OTHER_CONFIGS = ("ModelConfig", "DatasetConfig", "DatasetMixtureConfig", "MergeConfig")  # not a trainer's
# Some frameworks have classes of their own that are built on TRL's.
_SFT_PREFIXES = tuple(framework.script_api.sft_prefix for framework in FRAMEWORKS if framework.script_api)
_KINDS = {"SFT": "sft", "DPO": "dpo", "GRPO": "grpo", **dict.fromkeys(_SFT_PREFIXES, "sft")}
# What is left open where some of the trainer's arguments cannot be seen.
_OPEN_FIELDS = (*MAIN_FIELDS, "max_length")
# Packages with a training loop, or models, of their own.
_OTHER_FRAMEWORKS = (
    *("diffusers", "lightning", "pytorch_lightning", "litgpt", "verl", "openrlhf", "xtuner", "megatron"),
    *("nemo", "composer"),
)


class _LibraryClass(NamedTuple):
    """The class, of a trainer or its arguments, that a script uses or derives its own from."""

    library: str | None  # transformers, trl or sentence_transformers; None if only its name is like theirs
    kind: str | None  # the `trainer` fact


class TrainerCall(NamedTuple):
    """The call that builds a script's trainer."""

    call: Call
    library: str | None  # as in _LibraryClass
    kind: str | None
    optional: bool  # the script may end without building it


def find_trainer(script: ScriptCollector) -> TrainerCall | None:
    """The first trainer that the script builds. Its kind is unknown if there are others of another kind."""
    candidates = [
        TrainerCall(call, base.library, base.kind, optional=call.conditional)
        for call in script.tree.calls
        if (base := _library_class(script, call.path, ("Trainer",)))
    ]
    trainers = [trainer for trainer in candidates if trainer.library]
    if not trainers:  # tokenizers, Ray and Lightning have trainers too, but give them no TrainingArguments
        trainers = [trainer for trainer in candidates if "args" in script.tree.keywords(trainer.call.node)]
    if not trainers:
        return None
    first = next((trainer for trainer in trainers if not trainer.optional), trainers[0])
    if first.optional and common_value(trainer.library for trainer in trainers) is UNKNOWN:
        return first._replace(library=None, kind=None)
    if common_value(trainer.kind for trainer in trainers) is UNKNOWN:
        return first._replace(kind=None)
    return first


def _library_class(script: ScriptCollector, path: str, suffixes: tuple[str, ...]) -> _LibraryClass | None:
    """The library's class behind a dotted name, if it is one whose name ends in one of these suffixes."""
    for base in script.imported_bases(path):
        package, name = base.partition(".")[0], base.rpartition(".")[2]
        suffix = next((suffix for suffix in suffixes if name.endswith(suffix)), None)
        is_trl = package == "trl" or bool(_TRL_CLASS.fullmatch(name))
        if not suffix or name in _TRL_OTHER_CONFIGS or (suffix == "Config" and not is_trl):
            continue
        prefix = name.removesuffix(suffix)
        # TRL's experimental classes may be named like the stable ones, and are other code.
        kind = OTHER if ".experimental." in base else _KINDS.get(prefix, OTHER)
        if package == "sentence_transformers":
            return _LibraryClass(package, OTHER)
        if script.is_foreign(base) or package == "tokenizers":
            return _LibraryClass(None, kind if is_trl else None)
        if is_trl or name.startswith(_SFT_PREFIXES):
            return _LibraryClass("trl", kind)
        if prefix in ("", "Seq2Seq"):
            return _LibraryClass("transformers", None)
    return None


def _arguments_class(script: ScriptCollector, path: str) -> _LibraryClass | None:
    return _library_class(script, path, ("TrainingArguments", "Config"))


def read_framework(script: ScriptCollector, trainer: TrainerCall | None) -> None:
    """Record the framework and the kind of trainer: from the trainer's class, or else from the packages called."""
    called = {base.partition(".")[0] for call in script.tree.calls for base in script.imported_bases(call.path)}
    if trainer and trainer.library:
        script.put(Marker.FRAMEWORK, OTHER if trainer.library == "sentence_transformers" else trainer.library)
        script.put_arguments([trainer.call], ("max_seq_length", "max_length"))
    elif "sentence_transformers" in called and script.first_call(lambda call: call.name == "fit"):
        script.put(Marker.FRAMEWORK, OTHER)
        script.put(Marker.TRAINER, OTHER)
    elif framework := _framework_called(called & script.packages):
        script.put(Marker.FRAMEWORK, framework.name)
    elif called & script.packages & set(_OTHER_FRAMEWORKS):
        script.put(Marker.FRAMEWORK, OTHER)
    if trainer and trainer.kind:
        script.put(Marker.TRAINER, trainer.kind, assumed=not trainer.library)


def _framework_called(packages: set[str]) -> Framework | None:
    """The framework that a script uses as a library, given the packages that it calls."""
    usable = (framework for framework in FRAMEWORKS if framework.called_from_scripts)
    return next((framework for framework in usable if not packages.isdisjoint(framework.modules)), None)


def find_argument_calls(script: ScriptCollector, trainer: TrainerCall | None) -> list[Call]:
    """The calls that may have built the trainer's arguments."""
    if not trainer:
        return script.alternatives(lambda call: _arguments_class(script, call.path))
    passed = _passed_arguments(script, trainer)
    if not passed:
        return []
    calls = [call for call in script.tree.calls if _arguments_class(script, call.path)]
    resolved = script.tree.resolve(passed)
    return [call for call in calls if call.node is resolved] or script.tree.calls_behind(passed, calls)


def _passed_arguments(script: ScriptCollector, trainer: TrainerCall) -> ast.expr | None:
    """The expression that the trainer is given as its `args`, or the `**` that may hold it."""
    keywords = script.tree.keywords(trainer.call.node)
    after_model = trainer.call.node.args[1:]
    if "args" in keywords:
        return keywords["args"]
    if after_model:  # TRL's preference trainers take a reference model second
        return after_model[0] if trainer.kind in (None, "sft") else after_model[-1]
    return keywords.get(UNSEEN)


def read_arguments(script: ScriptCollector, trainer: TrainerCall | None, calls: list[Call]) -> bool:
    """Record the trainer's arguments, and whose defaults they have. Returns whether their class was found.

    The arguments are built by `calls`, or come from a parser, or come from somewhere that cannot be seen.
    """
    tree = script.tree
    passed = _passed_arguments(script, trainer) if trainer else None
    parsed_class = None if calls else _parsed_class(script, passed)
    paths = [parsed_class] if parsed_class else list(dict.fromkeys(call.path for call in calls))
    classes = {base for path in paths if (base := _arguments_class(script, path))}
    if calls:
        _read_argument_calls(script, trainer, calls, classes)
    elif parsed_class:
        script.forwarded.update(TRAINER_FIELDS)
        if any(base.kind for base in classes):
            script.forwarded.update(TRL_FIELDS)
        if not script.options.parsed.complete:
            script.leave_open(*_OPEN_FIELDS, *SHARDING_FIELDS)
    elif passed:
        script.leave_open(*_OPEN_FIELDS, Marker.BUILDS_ARGUMENTS, *SHARDING_FIELDS)
    elif not trainer:
        script.leave_open(*_OPEN_FIELDS, Marker.BUILDS_ARGUMENTS)

    own_fields = declared_fields(tree, paths)
    for name in TRAINER_FIELDS:
        if name in own_fields and name not in script.settings:  # a subclass brings a default of its own
            script.put(name, own_fields[name] if len(paths) == 1 else UNKNOWN)
    if passed or calls:
        _read_later_changes(script, passed, is_subclassed=any(path in tree.classes for path in paths))
    if trainer and not tree.keywords(trainer.call.node).keys().isdisjoint(("optimizers", "optimizer_cls_and_kwargs")):
        script.put("optim", UNKNOWN)
        script.forwarded.discard("optim")

    if len(classes) == 1:
        _read_whose_defaults(script, classes.pop(), trainer)
    elif trainer and trainer.library:
        _read_whose_defaults(script, _LibraryClass(trainer.library, trainer.kind), trainer)
    return bool(paths)


def _parsed_class(script: ScriptCollector, passed: ast.expr | None) -> str | None:
    """The dotted name of the arguments' class, if what the trainer is given comes straight from a parser."""
    if not passed or script.tree.path(passed) not in script.options.namespaces:
        return None
    return next((path for path in script.options.dataclasses if _arguments_class(script, path)), None)


def _read_argument_calls(
    script: ScriptCollector, trainer: TrainerCall | None, calls: list[Call], classes: set[_LibraryClass]
) -> None:
    # Arguments of the user's own class are only known to be the library's once its trainer takes them.
    is_library = all(base.library for base in classes) or bool(trainer and trainer.library)
    script.put_arguments(calls, open_if_unseen=(*_OPEN_FIELDS, *SHARDING_FIELDS), assumed=not is_library)
    for key in LEFT_TO_SCRIPTS:
        script.settings.pop(key, None)
    may_not_run = bool(trainer and trainer.optional) or any(call.conditional for call in calls)
    script.put(Marker.BUILDS_ARGUMENTS, is_library and not may_not_run)


def _read_later_changes(script: ScriptCollector, passed: ast.expr | None, *, is_subclassed: bool) -> None:
    """Make unknown the arguments that the script assigns to afterwards, whatever its command line says."""
    tree = script.tree
    variables = _argument_variables(script, passed)
    if is_subclassed:
        variables.add("self")
    changed = {
        name
        for name in (*TRAINER_FIELDS, *TRL_FIELDS)
        if any(owner in variables or owner.endswith(".args") for owner in tree.owners.get(name, ()))
    }
    for call in tree.calls:
        if call.path in ("setattr", "dataclasses.replace") and call.node.args:
            if tree.path(call.node.args[0]) in variables:
                changed.update(_OPEN_FIELDS, SHARDING_FIELDS)
        elif call.name.startswith("set_") and call.receiver in variables:  # args.set_training(...)
            changed.update(_OPEN_FIELDS)
    for name in changed - {"model_init_kwargs"}:  # loading.py follows that one
        script.put(name, UNKNOWN)
    script.forwarded -= changed


def _argument_variables(script: ScriptCollector, passed: ast.expr | None) -> set[str]:
    """The variables that may hold the trainer's arguments."""
    variables = set()
    for name, origins in script.tree.origins.items():
        calls = (script.calls_by_node.get(origin) for origin in origins)
        if any(call and _arguments_class(script, call.path) for call in calls):
            variables.add(name)
    if passed:
        variables.add(script.tree.path(passed))
    if script.forwarded:
        variables |= script.options.namespaces
    return variables


def _read_whose_defaults(script: ScriptCollector, arguments: _LibraryClass, trainer: TrainerCall | None) -> None:
    """Record the framework whose defaults the arguments have, if they or the trainer are a library's."""
    if not (arguments.library or (trainer and trainer.library)):
        return
    library = arguments.library or ("trl" if arguments.kind else "transformers")
    patching = [framework for framework in PATCHING_FRAMEWORKS if not script.packages.isdisjoint(framework.modules)]
    if patching:  # importing it rewrites TRL's configs
        library = patching[0].name
    elif library == "sentence_transformers":
        library = "transformers"
    # TRL's other configs each have defaults of their own, and the oldest are no TrainingArguments at all.
    assumed = not arguments.library or (library == "trl" and arguments.kind == OTHER)
    script.put(Marker.DEFAULTS, library, assumed=assumed)
