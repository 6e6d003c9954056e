"""Reasons why a step that the installed libraries cannot take may yet succeed: the job changes them as it runs."""

from collections.abc import Mapping, Sequence

from envdoctor.apidrift.model import (
    ANY_PACKAGE,
    IF_LEFT_UNPATCHED,
    IF_NOT_REPLACED,
    IF_PATCHED_LATE,
    SCRIPT,
    Break,
    Script,
    top,
)
from envdoctor.frameworks import framework_of
from envdoctor.frameworks.shared.framework import Patches


class Excuses:
    def __init__(self, scripts: Sequence[Script], facts: Mapping[str, str]) -> None:
        self._patched = {name for script in scripts for name in script.patched}
        self._replaced = {module for script in scripts for module in script.replaced}
        # A script's lines before its import of a patching framework meet the libraries as they are.
        framework = framework_of(facts)
        is_yet_to_come = any(top(step.target) in framework.modules for script in scripts for step in script.sure)
        self.patched_by = None if is_yet_to_come else framework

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
        framework = self.patched_by
        if framework and framework.patches and _may_be_patched(found, framework.patches):
            return IF_LEFT_UNPATCHED[framework.name]
        return ""


def _is_absent(found: Break) -> bool:
    return found.missing.lstrip("!") == found.provider


def _may_be_patched(found: Break, patches: Patches) -> bool:
    """Whether the patches of a framework may keep this break from happening."""
    patched = patches.patched
    if found.consumer == SCRIPT:
        if found.step.keyword:  # it wraps trainers, configs and loaders, but not these
            return found.provider in patched and "TrainingArguments" not in found.missing
        is_public = found.provider in patches.top_level_kept and found.missing.count(".") == 1
        return found.provider in patched and not _is_absent(found) and not (is_public and found.step.kind != "module")
    if ":" in found.node or found.consumer in patches.rewritten:  # it replaces functions, and drops optional imports
        return found.consumer in patched or found.provider in patched
    is_a_name = found.step.kind != "refusal" and not _is_absent(found)
    return is_a_name and (found.provider in patched or found.consumer in patches.repaired)
