"""Gathers a training script's calls into the settings that a TRL config would hold."""

import ast
from typing import NamedTuple

from envdoctor.jobs.script.collector import Gatherer
from envdoctor.jobs.script.effects import read_other_calls
from envdoctor.jobs.script.loading import read_model
from envdoctor.jobs.script.options import Inputs, Options, read_options
from envdoctor.jobs.script.peft import read_peft
from envdoctor.jobs.script.syntax import ScriptTree
from envdoctor.jobs.script.trainer import argument_calls, find_trainer, read_arguments, read_framework
from envdoctor.model.settings import Marker, Settings, named

_MOST_PASSES = 3  # a branch that is decided may decide a value, and that another branch


class ParsedScript(NamedTuple):
    settings: Settings  # empty if it makes none of the calls that are known
    accepted: Settings  # the flags and config keys that it hands on to a library as they are
    packages: set[str]  # that it imports
    has_trainer: bool
    has_options: bool  # it parses its command line itself
    parses_config: bool  # with one of the libraries' parsers


def read_script(tree: ast.Module, name: str, inputs: Inputs) -> ParsedScript:
    source, options = _as_launched(tree, name, inputs)
    script = Gatherer(source, options)
    trainer = find_trainer(script)
    if trainer:
        trainer.call.branch.mark_certain()  # the job is the run that gets this far
    read_framework(script, trainer)
    arguments = argument_calls(script, trainer)
    configured = read_arguments(script, trainer, arguments)
    loaded = read_model(script, trainer, arguments)
    adapted = read_peft(script, trainer and trainer.call)
    affected = read_other_calls(script)
    known = trainer or configured or loaded or adapted or affected or Marker.FRAMEWORK in script.settings
    handed = named(options.parsed.config | options.parsed.flags)
    return ParsedScript(
        settings=script.settings if known else {},
        accepted={key: setting for key, setting in handed.items() if key.partition(".")[0] in script.accepted},
        packages=script.packages,
        has_trainer=bool(trainer and trainer.library),
        has_options=bool(options.namespaces),
        parses_config=bool(options.parsed.config),
    )


def _as_launched(tree: ast.Module, name: str, inputs: Inputs) -> tuple[ScriptTree, Options]:
    """The script without the branches that its constants and its command line rule out."""
    decided: dict[ast.expr, bool] = {}
    for _ in range(_MOST_PASSES):
        source = ScriptTree(tree, name, decided)
        options = read_options(source, inputs)
        source.namespaces, source.options = options.namespaces, options.values
        undecided = (test for test in source.tests if test not in decided and not isinstance(test, ast.Constant))
        if not (outcomes := {test: truth for test in undecided if (truth := source.truth(test)) is not None}):
            break
        decided |= outcomes
    return source, options
