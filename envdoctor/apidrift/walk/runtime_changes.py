"""Reasons why a step that the installed libraries cannot take may yet succeed: the job changes them as it runs."""

from collections.abc import Mapping, Sequence

from envdoctor.apidrift.model import (
    ANY_PACKAGE,
    IF_NOT_REPLACED,
    IF_PATCHED_LATE,
    IF_UNSLOTH_LEAVES_IT,
    SCRIPT,
    UNSLOTH,
    Break,
    Script,
    top,
)
from envdoctor.libraries.layout import layout

# Unsloth adds names to their submodules, but none to those that they offer at the top.
_PUBLIC_NAMES_KEPT = ("accelerate", "peft", "transformers", "trl")


class Excuses:
    def __init__(self, scripts: Sequence[Script], facts: Mapping[str, str]) -> None:
        self._patched = {name for script in scripts for name in script.patched}
        self._replaced = {module for script in scripts for module in script.replaced}
        # A script's lines before its import of Unsloth meet the libraries as they are.
        is_yet_to_come = any(top(step.target) == UNSLOTH for script in scripts for step in script.sure)
        self.unsloth_imported = facts.get("framework") == UNSLOTH and not is_yet_to_come

    def condition(self, found: Break) -> str:
        """The break's own condition, or else what it takes for the job's changes to leave it standing."""
        name = found.missing.partition("(")[0].removesuffix(".__init__").rpartition(".")[2]
        if name in self._patched and found.step.kind != "refusal" and not _is_absent(found):
            return IF_PATCHED_LATE
        if found.condition:
            return found.condition
        if not self._replaced.isdisjoint((found.consumer, found.provider, *found.route)):
            return IF_NOT_REPLACED
        if ANY_PACKAGE in self._replaced and _is_absent(found):
            return IF_NOT_REPLACED
        return IF_UNSLOTH_LEAVES_IT if self.unsloth_imported and _unsloth_may_mend(found) else ""


def _is_absent(found: Break) -> bool:
    return found.missing.lstrip("!") == found.provider


def _unsloth_may_mend(found: Break) -> bool:
    patched = layout().patched_by_unsloth
    if found.consumer == SCRIPT:
        if found.step.keyword:  # it wraps trainers, configs and loaders, but not these
            return found.provider in patched and "TrainingArguments" not in found.missing
        is_public = found.provider in _PUBLIC_NAMES_KEPT and found.missing.count(".") == 1
        return found.provider in patched and not _is_absent(found) and not (is_public and found.step.kind != "module")
    if ":" in found.node or found.consumer == "trl":  # it rewrites functions, and switches off trl's optional imports
        return found.consumer in patched or found.provider in patched
    is_a_name = found.step.kind != "refusal" and not _is_absent(found)
    return is_a_name and (found.provider in patched or found.consumer == "torchao")
