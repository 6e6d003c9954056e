"""Which trainer a script uses, and the arguments that it gives it."""

import ast
import re
from typing import NamedTuple

from envdoctor.frameworks import FRAMEWORKS, PATCHING_FRAMEWORKS
from envdoctor.frameworks.shared.framework import Framework
from envdoctor.frameworks.shared.training_arguments import LEFT_TO_SCRIPTS, TRAINER_FIELDS, TRL_FIELDS
from envdoctor.jobs.script.collector import Gatherer, agreed
from envdoctor.jobs.script.model import calls_behind
from envdoctor.jobs.script.options import declared_fields
from envdoctor.jobs.script.syntax import MORE, Call
from envdoctor.model.job import OTHER
from envdoctor.model.settings import UNKNOWN, Marker

_TRL_KINDS = "SFT|DPO|GRPO|KTO|ORPO|CPO|RLOO|PPO|Reward|PRM|GKD|BCO|XPO|OnlineDPO|NashMD"
_TRL_CLASS = re.compile(rf"(?:{_TRL_KINDS})(?:Trainer|Config)")
_TRL_OTHER_CONFIGS = ("ModelConfig", "DatasetConfig", "DatasetMixtureConfig", "MergeConfig")
# Some frameworks have classes of their own that are built on TRL's.
_SFT_PREFIXES = tuple(framework.script_api.sft_prefix for framework in FRAMEWORKS if framework.script_api)
_KINDS = {"SFT": "sft", "DPO": "dpo", "GRPO": "grpo", **dict.fromkeys(_SFT_PREFIXES, "sft")}
# What could be among arguments that cannot be seen.
_OPEN_KEYS = (
    *("bf16", "fp16", "gradient_checkpointing", "gradient_accumulation_steps", "per_device_train_batch_size"),
    *("torch_compile", "eval_strategy", "max_length", "use_cpu", "report_to", "optim"),
)
_SHARDING_KEYS = ("fsdp", "deepspeed")
# Packages with a training loop, or models, of their own.
_OTHER_FRAMEWORKS = (
    *("diffusers", "lightning", "pytorch_lightning", "litgpt", "verl", "openrlhf", "xtuner", "megatron"),
    *("nemo", "composer"),
)


class LibraryClass(NamedTuple):
    """The class, of a trainer or its arguments, that a script uses or derives its own from."""

    library: str | None  # transformers, trl or sentence_transformers; None if only its name is like theirs
    kind: str | None  # the `trainer` fact


class Trainer(NamedTuple):
    call: Call
    library: str | None
    kind: str | None
    optional: bool  # the script may end without building it


def _library_class(script: Gatherer, path: str, suffixes: tuple[str, ...]) -> LibraryClass | None:
    for base in script.bases(path):
        package, name = base.partition(".")[0], base.rpartition(".")[2]
        suffix = next((suffix for suffix in suffixes if name.endswith(suffix)), None)
        of_trl = package == "trl" or bool(_TRL_CLASS.fullmatch(name))
        if not suffix or name in _TRL_OTHER_CONFIGS or (suffix == "Config" and not of_trl):
            continue
        # TRL's experimental classes may be named like the stable ones, and are other code.
        kind = OTHER if ".experimental." in base else _KINDS.get(name.removesuffix(suffix), OTHER)
        if package == "sentence_transformers":
            return LibraryClass(package, OTHER)
        if script.is_foreign(base) or package == "tokenizers":
            return LibraryClass(None, kind if of_trl else None)
        if of_trl or name.startswith(_SFT_PREFIXES):
            return LibraryClass("trl", kind)
        if name.removesuffix(suffix) in ("", "Seq2Seq"):
            return LibraryClass("transformers", None)
    return None


def arguments_class(script: Gatherer, path: str) -> LibraryClass | None:
    return _library_class(script, path, ("TrainingArguments", "Config"))


def find_trainer(script: Gatherer) -> Trainer | None:
    """The first trainer that the script builds. Its kind is unknown if there are others of another kind."""
    found = [(call, _library_class(script, call.path, ("Trainer",))) for call in script.source.calls]
    trainers = [Trainer(call, *known, call.conditional) for call, known in found if known]
    # Tokenizers, Ray and Lightning have trainers too, but give them no TrainingArguments.
    trainers = [each for each in trainers if each.library] or [
        each for each in trainers if "args" in script.source.keywords(each.call.node)
    ]
    if not trainers:
        return None
    first = next((each for each in trainers if not each.call.conditional), trainers[0])
    kind = agreed(each.kind for each in trainers)
    if first.call.conditional and agreed(each.library for each in trainers) is UNKNOWN:
        return first._replace(library=None, kind=None)
    return first._replace(kind=None if kind is UNKNOWN else kind)


def read_framework(script: Gatherer, trainer: Trainer | None) -> None:
    called = {base.partition(".")[0] for call in script.source.calls for base in script.bases(call.path)}
    if trainer and trainer.library:
        script.put(Marker.FRAMEWORK, OTHER if trainer.library == "sentence_transformers" else trainer.library)
        script.take([trainer.call], ("max_seq_length", "max_length"), ())
    elif "sentence_transformers" in called and script.first(lambda call: call.name == "fit"):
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


def argument_calls(script: Gatherer, trainer: Trainer | None) -> list[Call]:
    """The calls that may have built the trainer's arguments."""
    calls = [call for call in script.source.calls if arguments_class(script, call.path)]
    if not trainer:
        return script.alternatives(lambda call: arguments_class(script, call.path))
    if not (given := _given_arguments(script, trainer)):
        return []
    exact = script.source.resolve(given)
    return [call for call in calls if call.node is exact] or calls_behind(script.source, given, calls)


def _given_arguments(script: Gatherer, trainer: Trainer) -> ast.expr | None:
    given = script.source.keywords(trainer.call.node)
    # TRL's preference trainers take a reference model second.
    positional = trainer.call.node.args[1:2] if trainer.kind in (None, "sft") else trainer.call.node.args[1:][-1:]
    return given.get("args") or next(iter(positional), given.get(MORE))


def read_arguments(script: Gatherer, trainer: Trainer | None, calls: list[Call]) -> bool:
    """Read the trainer's arguments, and whose defaults they have. False if the script has none that are known."""
    source = script.source
    given = trainer and _given_arguments(script, trainer)
    parsed = [path for path in script.options.dataclasses if arguments_class(script, path)]
    is_parsed = bool(parsed and given and not calls and source.path(given) in script.options.namespaces)
    paths = parsed[:1] if is_parsed else list(dict.fromkeys(call.path for call in calls))
    classes = {known for path in paths if (known := arguments_class(script, path))}
    # Arguments of the user's own class are only known to be the library's once its trainer takes them.
    is_library = all(known.library for known in classes) or bool(trainer and trainer.library)
    own_fields = declared_fields(source, paths)
    if calls:
        script.take(calls, None, (*_OPEN_KEYS, *_SHARDING_KEYS), assumed=not is_library)
        for key in LEFT_TO_SCRIPTS:
            script.settings.pop(key, None)
        optional = bool(trainer and trainer.optional) or any(call.conditional for call in calls)
        script.put(Marker.BUILDS_ARGUMENTS, is_library and not optional)
    elif is_parsed and (is_library or trainer):
        of_trl = any(known.kind for known in classes)
        script.accepted |= {*TRAINER_FIELDS, *(TRL_FIELDS if of_trl else ())}
        if not script.options.parsed.complete:
            script.leave_open((*_OPEN_KEYS, *_SHARDING_KEYS))
    elif given or not trainer:
        script.leave_open((*_OPEN_KEYS, Marker.BUILDS_ARGUMENTS))
        if trainer:
            script.leave_open(_SHARDING_KEYS)
    for name in TRAINER_FIELDS:
        if name in own_fields and name not in script.settings:  # a subclass brings a default of its own
            script.put(name, own_fields[name] if len(paths) == 1 else UNKNOWN)
    if given or calls:
        _read_changes(script, given, bool(own_fields) or any(path in source.classes for path in paths))
    if trainer and not source.keywords(trainer.call.node).keys().isdisjoint(("optimizers", "optimizer_cls_and_kwargs")):
        script.put("optim", UNKNOWN)
        script.accepted.discard("optim")
    if trainer and trainer.library and len(classes) != 1:
        classes = {LibraryClass(trainer.library, trainer.kind)}
    if len(classes) == 1:
        _name_defaults(script, classes.pop(), trainer)
    return bool(paths)


def _read_changes(script: Gatherer, given: ast.expr | None, subclassed: bool) -> None:
    """Settings that the script assigns to afterwards are unknown, whatever its command line says."""
    source = script.source
    holders = {"self"} if subclassed else set()
    for name, origins in source.origins.items():
        built = (script.calls_by_node.get(origin) for origin in origins)
        if any(call and arguments_class(script, call.path) for call in built):
            holders.add(name)
    if given:
        holders.add(source.path(given))
    if script.accepted:
        holders |= script.options.namespaces
    changed = {
        name
        for name in (*TRAINER_FIELDS, *TRL_FIELDS)
        if any(owner in holders or owner.endswith(".args") for owner in source.altered.get(name, ()))
    }
    for call in source.calls:
        if call.path in ("setattr", "dataclasses.replace") and call.node.args:
            if source.path(call.node.args[0]) in holders:
                changed |= {*_OPEN_KEYS, *_SHARDING_KEYS}
        elif call.name.startswith("set_") and call.path.rpartition(".")[0] in holders:  # args.set_training(...)
            changed |= set(_OPEN_KEYS)
    for name in changed - {"model_init_kwargs"}:  # which the reader of the model follows
        script.put(name, UNKNOWN)
    script.accepted -= changed


def _name_defaults(script: Gatherer, arguments: LibraryClass, trainer: Trainer | None) -> None:
    library = arguments.library or ("trl" if arguments.kind else "transformers")
    patching = [framework for framework in PATCHING_FRAMEWORKS if not script.packages.isdisjoint(framework.modules)]
    if patching:  # importing it rewrites TRL's configs
        library = patching[0].name
    elif library == "sentence_transformers":
        library = "transformers"
    # TRL's other configs each have defaults of their own, and the oldest are no TrainingArguments at all.
    unsure = not arguments.library or (library == "trl" and arguments.kind == OTHER)
    if arguments.library or (trainer and trainer.library):
        script.put(Marker.DEFAULTS, library, assumed=unsure)
