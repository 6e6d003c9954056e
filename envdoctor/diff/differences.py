"""What differs between environments, and which differences change a finding."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from math import inf
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from envdoctor.diff.comparable import Fact, Subject, agree, like_sizes, values_of, with_values_of
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.comparison import Comparison, Difference, Effect, Variant
from envdoctor.model.finding import Finding, Severity, severity_rank
from envdoctor.model.lists import grouped

Judge = Callable[[Subject], Iterable[Finding]]

_LABELS = {
    "python": "Python",
    "driver_cuda": "driver's CUDA",
    "torch_build": "torch build",
    "gpu": "GPU",
    "gpu_count": "GPU count",
    "gpu_memory_mib": "GPU memory (MiB)",
    "host_memory_mib": "host memory (MiB)",
    "nvml_problem": "driver fault",
}
_FIRST_AMONG_PACKAGES = packages_with(Trait.CORE)
_MOST_VALUES_RECONCILED = 50  # pair by pair; among more, there is a difference in any case


class _Sign(NamedTuple):
    """What makes two inputs' findings the same one."""

    id: str
    severity: Severity


class _Kind:
    """Inputs that are the same, and so are judged once."""

    def __init__(self, subject: Subject, names: list[str], values: dict[Fact, str], judge: Judge) -> None:
        self.subject, self.names, self.values = subject, names, values
        self.job = frozenset(subject.job.facts.items())
        self.findings = _judged(subject, judge)


def compare(subjects: Mapping[str, Subject], judge: Judge) -> Comparison:
    """In time linear in the number of subjects, which are given by name."""
    kinds = _kinds(subjects, judge)
    holders = grouped((fact, kind) for kind in kinds for fact in kind.values)
    variants = {fact: found for fact, each in holders.items() if len(found := _variants(fact, each)) > 1}
    if ("machine", "driver") in variants:
        variants.pop(("machine", "driver_cuda"), None)  # it follows from the driver
    choices: dict[_Kind, dict[Fact, str]] = {kind: {} for kind in kinds}
    for fact, found in variants.items():
        for value, members in found.items():
            for kind in members:
                choices[kind][fact] = value
    effects = _effects(variants, choices, judge)
    having = grouped((sign, kind) for kind in kinds for sign in kind.findings)

    def effect(sign: _Sign) -> Effect:
        return Effect(*sign, having[sign][0].findings[sign].title, _names(having[sign]))

    differences = [
        Difference(
            _label(fact),
            tuple(Variant(value, _names(members)) for value, members in variants[fact].items()),
            tuple(map(effect, sorted(effects.get(fact, ()), key=lambda sign: (severity_rank(sign.severity), sign)))),
        )
        for fact in sorted(variants, key=_order)
    ]
    # A damaged file is no value, but its finding differs. Only an inspected interpreter shows that it has none.
    explained = {sign.id for signs in effects.values() for sign in signs}
    inspected = [kind for kind in kinds if kind.subject.environment.interpreter]
    for sign, members in having.items():
        if sign.id not in explained and sign.severity != "info" and members[0].subject.environment.interpreter:
            jobs = {kind.job for kind in members}
            if spared := [kind for kind in inspected if sign not in kind.findings and kind.job in jobs]:
                values = (Variant("found", _names(members)), Variant("not found", _names(spared)))
                rarest_first = tuple(sorted(values, key=lambda variant: len(variant.inputs)))
                differences.append(Difference(sign.id, rarest_first, (effect(sign),)))
                for kind in members:
                    choices[kind]["finding", sign.id] = "found"
    differences.sort(key=lambda each: min((severity_rank(found.severity) for found in each.findings), default=inf))
    groups = grouped((tuple(choices[kind].items()), kind) for kind in kinds)
    return Comparison(
        groups=tuple(sorted(map(_names, groups.values()), key=len, reverse=True)),
        differences=tuple(differences),
        compared=sum(len(each) > 1 or len(each[0].names) > 1 for each in holders.values()),
    )


def _kinds(subjects: Mapping[str, Subject], judge: Judge) -> list[_Kind]:
    sizes = like_sizes(each.environment.host_memory_mib or 0 for each in subjects.values())

    def identity(subject: Subject) -> bytes:
        environment = subject.environment
        alike = replace(
            environment,
            host_memory_mib=sizes[environment.host_memory_mib or 0],
            interpreter=environment.interpreter and ".",
        )
        return msgspec.json.encode((alike, subject.job.facts, sorted(subject.job.assumed)), order="deterministic")

    same = grouped((identity(subject), name) for name, subject in subjects.items()).values()
    packages = sorted({package for names in same for package in subjects[names[0]].environment.packages})
    variables = {name for names in same for name in subjects[names[0]].environment.variables or ()}
    kinds = []
    for names in same:
        subject = subjects[names[0]]
        unset = {("variable", name): "unset" for name in variables if subject.environment.variables is not None}
        kinds.append(_Kind(subject, names, unset | values_of(subject, packages), judge))
    return kinds


def _variants(fact: Fact, kinds: list[_Kind]) -> dict[str, list[_Kind]]:
    """The kinds by their value, the rarest first. A vague value joins the one that it may be, or none if several."""
    by_value = grouped((kind.values[fact], kind) for kind in kinds)
    if fact[0] == "machine" and fact[1].endswith("_mib"):
        sizes = like_sizes(map(int, by_value))
        by_value = grouped((str(sizes[int(kind.values[fact])]), kind) for kind in kinds)
    elif 1 < len(by_value) <= _MOST_VALUES_RECONCILED:
        exact: dict[str, list[_Kind]] = {}
        for value in sorted(by_value, key=lambda value: ("*" in value, -len(value))):
            fuller = [other for other in exact if agree(fact, value, other)]
            if len(fuller) < 2:
                exact.setdefault(fuller[0] if fuller else value, []).extend(by_value[value])
        by_value = {value: exact[value] for value in by_value if value in exact}
    return dict(sorted(by_value.items(), key=lambda item: sum(len(kind.names) for kind in item[1])))


def _effects(
    variants: dict[Fact, dict[str, list[_Kind]]], choices: dict[_Kind, dict[Fact, str]], judge: Judge
) -> dict[Fact, set[_Sign]]:
    """The findings that come or go when a fact alone is given the value that it has elsewhere."""
    pairs: dict[tuple[_Kind, _Kind], None] = {}
    for found in variants.values():
        *rare, common = found.values()
        usual = max(common, key=lambda kind: len(kind.names))
        pairs |= {
            (kind, usual): None for members in rare for kind in members if kind.findings.keys() != usual.findings.keys()
        }
    effects: dict[Fact, set[_Sign]] = {}
    tried = set()
    for one, other in pairs:
        facts = [fact for fact, value in choices[one].items() if choices[other].get(fact, value) != value]
        if (case := (frozenset(one.findings), frozenset(other.findings), tuple(facts))) not in tried:
            tried.add(case)
            for changed, model in ((one, other), (other, one)):
                for fact, signs in _culprits(facts, changed, model, judge):
                    effects.setdefault(fact, set()).update(signs)
    return effects


def _culprits(facts: list[Fact], kind: _Kind, other: _Kind, judge: Judge) -> Iterator[tuple[Fact, set[_Sign]]]:
    """By halving, since two freezes may differ in hundreds of packages of which one matters."""
    after = _judged(with_values_of(other.subject, kind.subject, facts), judge)
    changed = (after.keys() ^ kind.findings.keys()) & (other.findings.keys() ^ kind.findings.keys())
    if changed and len(facts) == 1:
        yield facts[0], changed
    elif changed:
        for half in (facts[: len(facts) // 2], facts[len(facts) // 2 :]):
            yield from _culprits(half, kind, other, judge)


def _judged(subject: Subject, judge: Judge) -> dict[_Sign, Finding]:
    return {_Sign(finding.id, finding.severity): finding for finding in judge(subject)}


def _names(kinds: Iterable[_Kind]) -> tuple[str, ...]:
    return tuple(name for kind in kinds for name in kind.names)


def _label(fact: Fact) -> str:
    kind, name = fact
    if kind == "machine":
        return _LABELS.get(name, name.replace("_", " "))
    return {"job": f"job {name}", "commit": f"{name} commit"}.get(kind, name)


def _order(fact: Fact) -> tuple[int, str]:
    kind, name = fact
    return (0, "") if kind in ("machine", "job", "variable") else (2 - (name in _FIRST_AMONG_PACKAGES), name)
