"""Many releases as one record, in which each fact is written once."""

import zipfile
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from envdoctor.apidrift.guards import atoms
from envdoctor.apidrift.model import Offer, Step, top
from envdoctor.apidrift.record.releases import History, Index, Names, NodeSteps, Release, Runs, Variants
from envdoctor.libraries.layout import layout
from tools.api.archives import Published
from tools.api.reading import Facts, alone

Fact = TypeVar("Fact", bound=Hashable)


class _Tally(Generic[Fact]):
    """For each fact, one bit for each release that has it."""

    def __init__(self) -> None:
        self.bits: defaultdict[Fact, int] = defaultdict(int)

    def add(self, facts: Iterable[Fact], bits: int) -> None:
        for fact in facts:
            self.bits[fact] |= bits

    def runs(self) -> dict[Fact, Runs]:
        return {fact: _runs(bits) for fact, bits in self.bits.items()}


@cache
def _runs(bits: int) -> Runs:
    changes = bits ^ (bits << 1)
    return tuple(position for position in range(changes.bit_length()) if changes >> position & 1)


class Record:
    def __init__(self, releases: list[Published], each_facts: Iterable[Facts], date: str) -> None:
        modules, requires, types, recorded = _Tally[str](), _Tally[str](), _Tally[str](), _Tally[str]()
        offers: defaultdict[str, _Tally[tuple[str, Offer]]] = defaultdict(_Tally)
        self.steps: defaultdict[str, _Tally[Step]] = defaultdict(_Tally)
        for position, facts in enumerate(each_facts):
            bit = 1 << position
            modules.add(facts.modules, bit)
            requires.add(facts.requires, bit)
            types.add(facts.model_types, bit)
            recorded.add(facts.surfaces, bit)
            for module, surface in facts.surfaces.items():
                offers[module].add(surface.items(), bit)
            for node, steps in facts.steps.items():
                self.steps[node].add(map(_hashable, steps), bit)
        versions = [str(each.version) for each in releases]
        yanked = [str(each.version) for each in releases if each.yanked]
        self.members = {
            "index": msgspec.json.encode(Index(date, versions, yanked, modules.runs(), requires.runs(), types.runs()))
        }
        for module, runs in sorted(recorded.runs().items()):
            variants: dict[str, Variants] = {}
            for (name, offer), held in offers[module].runs().items():
                variants.setdefault(name, []).append((held, offer))
            self.members[f"{module}.names"] = msgspec.json.encode(Names(runs, variants))
        self.history = History(self.members.__getitem__)

    def needs(self) -> Iterable[Step]:
        """What its releases ask of other libraries, guards aside."""
        for step in (step for tally in self.steps.values() for step in tally.bits):
            if step.kind not in ("run", "refusal"):
                yield Step(step.kind, step.target, keyword=step.keyword)
            yield from (Step("import", atom.lstrip("!@")) for atom in atoms(step.guard) if "@" in atom)


def _hashable(step: Step) -> Step:
    def frozen(guard: object) -> object:
        return tuple(map(frozen, guard)) if isinstance(guard, list) else guard

    return msgspec.structs.replace(step, guard=frozen(step.guard)) if isinstance(step.guard, list) else step


class Pruner:
    """Leaves out the steps that no pair of releases can fail."""

    def __init__(self, records: dict[str, Record]) -> None:
        self._stacks = {
            name: [alone(name, Release(record.history, at)) for at in range(len(record.history.versions))]
            for name, record in records.items()
        }
        self._decides = cache(self._depends_on_release)

    def steps(self, record: Record) -> dict[str, NodeSteps]:
        kept: defaultdict[str, _Tally[Step]] = defaultdict(_Tally)
        for node, tally in record.steps.items():
            for step, bits in tally.bits.items():
                kept[node].add(filter(None, [self._essence(step)]), bits)
        useful = _leading_to_a_need({node: list(tally.bits) for node, tally in kept.items()})
        return {
            node: [
                (runs, step) for step, runs in kept[node].runs().items() if step.kind != "run" or step.target in useful
            ]
            for node in sorted(useful)
        }

    def _essence(self, step: Step) -> Step | None:
        provider = top(step.target)
        if step.kind in ("run", "refusal") or self._decides(Step(step.kind, step.target, keyword=step.keyword)):
            return step
        if step.kind not in ("module", "import") or provider == "torch":
            return None
        return step if provider in layout().followed else Step("module", provider, step.guard)

    def _depends_on_release(self, step: Step) -> bool:
        return len({stack.failure(step) is None for stack in self._stacks.get(top(step.target), ())}) == 2


def _leading_to_a_need(steps: dict[str, list[Step]]) -> set[str]:
    useful = {node for node in steps if any(step.kind != "run" for step in steps[node])}
    while more := {
        node
        for node in steps.keys() - useful
        if any(step.target in useful for step in steps[node]) or (":" not in node and node.rpartition(".")[0] in useful)
    }:
        useful |= more
    return useful


def write(path: Path, members: dict[str, bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    with zipfile.ZipFile(draft, "w") as file:
        for name, content in members.items():
            file.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)  # with no date, so that it repeats
    draft.replace(path)
