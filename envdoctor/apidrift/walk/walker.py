"""Follows a job through its libraries in the order in which Python would, and notes where it would fail."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set

from msgspec.structs import replace

from envdoctor.apidrift.model import IF_IMPORTED, IF_LINE_RUNS, IF_SFT, SCRIPT, Break, Reach, Script, Step, top
from envdoctor.apidrift.walk.names import Found
from envdoctor.apidrift.walk.runtime_changes import Excuses
from envdoctor.apidrift.walk.stack import Stack, split_atom
from envdoctor.frameworks import PATCHING_MODULES, framework_of
from envdoctor.libraries.layout import EntryPoint, layout
from envdoctor.model.environment import TRAINER


def follow_job(stack: Stack, scripts: Sequence[Script] = ()) -> Reach:
    reach = _follow(stack, stack.facts, scripts)
    of_trl = [each for each in reach.breaks if "trl" in each.route and not each.condition]
    trl = stack.libraries("trl")
    if "trainer" in stack.facts or not (of_trl and trl and trl.has_module("trl.trainer.dpo_trainer")):
        return reach
    # The trainer was taken to be SFT's. Only what breaks another as well is certain.
    others = _follow(stack, {**stack.facts, "trainer": "dpo"}, scripts).breaks
    certain = {(each.consumer, each.provider) for each in others if not each.condition}
    doubted = [each for each in of_trl if (each.consumer, each.provider) not in certain]
    breaks = (replace(each, condition=IF_SFT) if each in doubted else each for each in reach.breaks)
    return replace(reach, breaks=tuple(breaks))


def _follow(stack: Stack, facts: Mapping[str, str], scripts: Sequence[Script]) -> Reach:
    walk = _Walk(stack, Excuses(scripts, facts))
    for script in scripts:
        walk.take_all(script.node, script.sure, ())
    direct = {module for script in scripts for module in script.imports}
    entries = sorted(_entries(stack, facts, direct), key=lambda each: (bool(each[1]), each[1] != IF_IMPORTED))
    for node in (node for nodes, condition in entries if not condition for node in nodes):
        walk.enter(node)
    imported = tuple(sorted(walk.imported))
    walk.condition = IF_LINE_RUNS
    for script in scripts:
        walk.take_all(script.node, script.possible, ())
    for nodes, walk.condition in entries:
        for node in nodes:
            walk.enter(node)
    return Reach(tuple(walk.breaks.values()), imported)


def _entries(stack: Stack, facts: Mapping[str, str], direct: Set[str]) -> Iterator[tuple[tuple[str, ...], str]]:
    """The nodes that the job runs or may run, each with its condition. `direct` is what its scripts import."""
    entries = layout().entry
    if framework_of(facts).own_models:
        return
    if model_type := facts.get("model_type", "").replace("-", "_"):
        entries = (EntryPoint((f"transformers.models.{model_type}.modeling_{model_type}",)), *entries)
    for entry in entries:
        imported = stack.job_imports(TRAINER if entry.trainer else layout().distribution_of(top(entry.nodes[0])))
        if imported is not False and all(facts[key] in values for key, values in entry.job.items() if key in facts):
            is_sure = imported and (not direct or _is_called(entry, stack, facts, direct))
            yield entry.nodes, _condition(entry, facts) or ("" if is_sure else IF_IMPORTED)


def _is_called(entry: EntryPoint, stack: Stack, facts: Mapping[str, str], direct: Set[str]) -> bool:
    """Of a job whose script was read. That it loads a library does not show that it calls the usual functions."""
    if not entry.usual or not all(":" in node for node in entry.nodes):
        return True
    if entry.job:
        return facts.keys() >= entry.job.keys()
    return top(entry.nodes[0]) in direct or stack.job_imports(TRAINER) is True


def _condition(entry: EntryPoint, facts: Mapping[str, str]) -> str:
    given = {"trainer": "sft", **facts} if "sft" in entry.job.get("trainer", ()) else facts  # by far the commonest
    open_facts = [f"{key}={' or '.join(values)}" for key, values in entry.job.items() if key not in given]
    return "" if entry.usual else " and ".join(open_facts)


class _Walk:
    def __init__(self, stack: Stack, excuses: Excuses) -> None:
        self._stack, self._excuses = stack, excuses
        self._done: set[str] = set()
        self.condition = ""
        self.breaks: dict[tuple[str, str], Break] = {}
        self.imported: set[str] = set()

    def enter(self, node: str) -> None:
        library = self._stack.libraries(top(node))
        if library and library.has_module(node.partition(":")[0]):
            self.run(node, ())

    def run(self, node: str, route: tuple[str, ...]) -> None:
        if node in self._done:
            return
        if parent := node.partition(":")[0] if ":" in node else node.rpartition(".")[0]:
            self.run(parent, route)
        name = top(node)
        library = self._stack.libraries(name) if name in layout().followed else None
        if node in self._done or library is None:
            return
        self._done.add(node)
        self.imported.add(name)
        self.take_all(node, library.steps(node), route if name in route else (*route, name))

    def take_all(self, node: str, steps: Sequence[Step], route: tuple[str, ...]) -> None:
        for step in steps:
            if (reasons := self._stack.reasons(step)) is not None:
                self._take(node, step, reasons, route)

    def _take(self, node: str, step: Step, reasons: tuple[str, ...], route: tuple[str, ...]) -> None:
        if step.kind == "run":
            self.run(step.target, route)
        elif top(step.target) in PATCHING_MODULES and top(node) == SCRIPT:
            self._excuses.patched_by = PATCHING_MODULES[top(step.target)]
        elif step.kind == "refusal":
            if (blamed := _blamed(reasons)) and self._stack.is_certain(blamed):
                provider = split_atom(blamed)[0]
                self._note(Break(node, step, provider, blamed, route, reasons, self.condition))
        elif (missing := self._stack.failure(step)) and missing.knowable:
            self._note(Break(node, step, top(step.target), missing.path, route, (), self.condition, missing.evident))
        else:
            self.imported.add(top(step.target))
            found = self._stack.look_up(step.target, step.kind == "module")
            for module in found.loaded if isinstance(found, Found) else ():
                self.run(module, route)

    def _note(self, found: Break) -> None:
        found = replace(found, condition=self._excuses.condition(found))
        first = self.breaks.setdefault((found.consumer, found.missing), found)
        if first.condition and not found.condition:
            self.breaks[found.consumer, found.missing] = found


def _blamed(reasons: tuple[str, ...]) -> str | None:
    """The test nearest to the `raise` that is about a version, or something that is not installed."""
    about_packages = [atom for atom in reasons if "job:" not in atom]
    return next((atom for atom in reversed(about_packages) if split_atom(atom)[1] or re.fullmatch(r"!\w+", atom)), None)
