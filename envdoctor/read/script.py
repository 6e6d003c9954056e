"""Gathers a training script's calls into the settings that a TRL config would hold."""

import ast
import re

from envdoctor.model.job import OTHER
from envdoctor.model.setup import BUILDS_ARGUMENTS, UNKNOWN, Entries, Entry
from envdoctor.read.script_effects import read_other_calls
from envdoctor.read.script_gatherer import ARGUMENTS, TRL_KINDS, Gatherer
from envdoctor.read.script_loading import read_model
from envdoctor.read.script_peft import read_peft
from envdoctor.read.syntax import Call, Source

_TRAINER = re.compile(rf"(?:Seq2Seq|Unsloth)?Trainer|({TRL_KINDS})Trainer")
# What could be among arguments that cannot be seen.
_TRAINER_KEYS = (
    *("bf16", "fp16", "gradient_checkpointing", "gradient_accumulation_steps", "per_device_train_batch_size"),
    *("torch_compile", "eval_strategy", "max_length", "use_cpu", "report_to"),
)
_SHARDING_KEYS = ("fsdp", "deepspeed")


def read_script(tree: ast.Module, name: str, *, arguments_known: bool) -> Entries:
    """Empty if it makes none of the calls. `arguments_known`: its command line or config is being read too."""
    script = Gatherer(Source(tree, name))
    trainer = script.first(lambda call: _TRAINER.fullmatch(script.base(call)) and not _is_lightning(call))
    loaded = read_model(script, trainer)
    configured = _read_arguments(script, trainer, arguments_known)
    adapted = read_peft(script, trainer, loaded)
    if not (trainer or loaded or configured or adapted):
        return {}
    _read_trainer(script, trainer)
    read_other_calls(script)
    return script.entries


def _is_lightning(call: Call) -> bool:
    return "lightning" in call.path


def _read_arguments(script: Gatherer, trainer: Call | None, arguments_known: bool) -> bool:
    calls = script.alternatives(script.is_arguments)
    parsed = [script.source.path(each) for each in _parsed_classes(script)]
    kinds = [script.base(call) for call in calls] or [
        script.bases.get(path, path).rpartition(".")[2] for path in parsed
    ]
    kind = next(filter(None, map(ARGUMENTS.fullmatch, kinds)), None)
    if calls:
        script.take(calls, None, (*_TRAINER_KEYS, *_SHARDING_KEYS))
        script.put(BUILDS_ARGUMENTS, _is_sure(script, calls[0]))
    elif kind and not arguments_known:
        script.leave_open((*_TRAINER_KEYS, *_SHARDING_KEYS, "resume_from_checkpoint"))
    elif not kind and (not trainer or "args" in script.source.keywords(trainer.node) or trainer.node.args[1:]):
        script.leave_open((*_TRAINER_KEYS, BUILDS_ARGUMENTS))
    # A subclass may bring defaults of its own, and the script may change a setting afterwards.
    for each in script.source.classes:
        if ARGUMENTS.fullmatch(script.bases.get(each.name, "").rpartition(".")[2]):
            script.leave_open(script.source.path(line.target) for line in each.body if isinstance(line, ast.AnnAssign))
    for name, attribute in script.source.altered:
        if attribute in (*_TRAINER_KEYS, *_SHARDING_KEYS) and "arg" in name.lower():
            script.put(attribute, UNKNOWN)
    if script.source.assigned_to("report_to"):
        script.put("report_to", UNKNOWN)
        script.leave_open([BUILDS_ARGUMENTS])
    if kind:
        script.put("@defaults", "trl" if kind[1] else "transformers")
    return bool(kind)


def _is_sure(script: Gatherer, call: Call) -> bool:
    """Is it the library's own class, and the script's only way to its arguments?"""
    alone = sum(map(script.is_arguments, script.source.calls)) == 1
    return alone and not call.conditional and call.path.partition(".")[0] in ("transformers", "trl")


def _parsed_classes(script: Gatherer) -> list[ast.expr]:
    parser = script.first(lambda call: call.name in ("HfArgumentParser", "TrlParser"))
    listed = script.source.resolve(parser.node.args[0]) if parser and parser.node.args else None
    return listed.elts if isinstance(listed, ast.Tuple | ast.List) else [listed] if listed else []


def _read_trainer(script: Gatherer, trainer: Call | None) -> None:
    if not trainer or not (kind := _TRAINER.fullmatch(script.base(trainer))):
        return
    library = "trl" if kind[1] else "transformers"
    origin = script.bases.get(trainer.path, trainer.path).partition(".")[0]
    script.entries.setdefault("@defaults", Entry(library, script.source.name))
    if origin == library:
        script.entries.setdefault("@framework", Entry(library, script.source.name))
    if kind[1]:
        script.put("@trainer", kind[1].lower() if kind[1] in ("SFT", "DPO", "GRPO") else OTHER)
    script.take([trainer], ("max_seq_length", "max_length"), ())
