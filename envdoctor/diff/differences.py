"""Finds what differs between environments, and which differences change a finding."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from math import inf
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from envdoctor.diff.comparable import MEMORY_SIZES, DiffInput, could_be_equal, known_values, rounded_sizes, swap_values
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.comparison import Comparison, Difference, Effect, FactKey, Variant
from envdoctor.model.finding import Finding, Severity, severity_rank
from envdoctor.model.lists import grouped

CheckInput = Callable[[DiffInput], Iterable[Finding]]

_MACHINE_LABELS = {
    "python": "Python",
    "driver_cuda": "driver's CUDA",
    "torch_build": "torch build",
    "gpu": "GPU",
    "gpu_count": "GPU count",
    "gpu_memory_mib": "GPU memory (MiB)",
    "host_memory_mib": "host memory (MiB)",
    "nvml_problem": "driver fault",
}
_CORE_PACKAGES = packages_with(Trait.CORE)
_MAX_MERGED_VALUES = 50  # merging compares every pair, and among more values there is a difference in any case


class _FindingKey(NamedTuple):
    """Identifies a finding across inputs. It leaves out the subjects, which hold the versions that differ."""

    id: str
    severity: Severity


class _InputGroup:
    """Inputs that are identical, and so are checked only once."""

    def __init__(self, sample: DiffInput, names: list[str], values: dict[FactKey, str], check: CheckInput) -> None:
        self.sample = sample
        self.names = names
        self.values = values
        self.job_facts = frozenset(sample.job.facts.items())
        self.findings = _findings_by_key(sample, check)
        self.differing: dict[FactKey, str] = {}  # its variant of each fact that differs between the inputs


_GroupsByValue = dict[str, list[_InputGroup]]


def compare(inputs: Mapping[str, DiffInput], check: CheckInput) -> Comparison:
    """Compares the inputs, which are given by name, in time linear in their number."""
    groups = _group_identical(inputs, check)
    groups_by_fact = grouped((key, group) for group in groups for key in group.values)
    variants = _differing_facts(groups_by_fact)
    for key, by_value in variants.items():
        for value, members in by_value.items():
            for group in members:
                group.differing[key] = value
    changed_findings = _changed_findings(variants, check)
    groups_by_finding = grouped((finding, group) for group in groups for finding in group.findings)

    def effect(finding: _FindingKey) -> Effect:
        members = groups_by_finding[finding]
        return Effect(finding.id, finding.severity, members[0].findings[finding].title, _names(members))

    differences = []
    for key in sorted(variants, key=_display_order):
        values = tuple(Variant(value, _names(members)) for value, members in variants[key].items())
        findings = sorted(changed_findings.get(key, ()), key=lambda finding: (severity_rank(finding.severity), finding))
        differences.append(Difference(_label(key), values, tuple(map(effect, findings)), key))

    # A finding can differ although no value does, as for a damaged file. It is then a difference of its own.
    explained_ids = {finding.id for findings in changed_findings.values() for finding in findings}
    for finding, members in groups_by_finding.items():
        if finding.id in explained_ids or finding.severity == "info":
            continue
        if unaffected := _unaffected_groups(finding, members, groups):
            key = FactKey("finding", finding.id)
            values = (Variant("found", _names(members)), Variant("not found", _names(unaffected)))
            rarest_first = tuple(sorted(values, key=lambda variant: len(variant.inputs)))
            differences.append(Difference(_label(key), rarest_first, (effect(finding),), key))
            for group in members:
                group.differing[key] = "found"

    agreeing = grouped((tuple(group.differing.items()), group) for group in groups)
    return Comparison(
        groups=tuple(sorted(map(_names, agreeing.values()), key=len, reverse=True)),
        differences=tuple(sorted(differences, key=_worst_severity_rank)),
        compared=sum(_input_count(members) > 1 for members in groups_by_fact.values()),
    )


def _group_identical(inputs: Mapping[str, DiffInput], check: CheckInput) -> list[_InputGroup]:
    """Groups the inputs that differ at most in their interpreter's path, and slightly in their host memory."""
    sizes = rounded_sizes(environment.host_memory_mib or 0 for environment, _ in inputs.values())

    def fingerprint(diff_input: DiffInput) -> bytes:
        environment, job = diff_input
        normalized = replace(
            environment,
            host_memory_mib=sizes[environment.host_memory_mib or 0],
            interpreter=environment.interpreter and ".",
        )
        return msgspec.json.encode((normalized, job.facts, sorted(job.assumed)), order="deterministic")

    identical = grouped((fingerprint(diff_input), name) for name, diff_input in inputs.items()).values()
    samples = [inputs[names[0]] for names in identical]
    packages = sorted({name for sample in samples for name in sample.environment.packages})
    unset = {FactKey("variable", name): "unset" for sample in samples for name in sample.environment.variables or ()}
    groups = []
    for sample, names in zip(samples, identical, strict=True):
        values = known_values(sample, packages)
        if sample.environment.variables is not None:  # its variables are known, so one that it lacks is unset
            values = unset | values
        groups.append(_InputGroup(sample, names, values, check))
    return groups


def _differing_facts(groups_by_fact: dict[FactKey, list[_InputGroup]]) -> dict[FactKey, _GroupsByValue]:
    variants = {}
    for key, groups in groups_by_fact.items():
        by_value = _group_by_value(key, groups)
        if len(by_value) > 1:
            variants[key] = by_value
    if FactKey("machine", "driver") in variants:
        variants.pop(FactKey("machine", "driver_cuda"), None)  # it follows from the driver
    return variants


def _group_by_value(key: FactKey, groups: list[_InputGroup]) -> _GroupsByValue:
    """Returns the groups by their value of a fact, the rarest value first."""
    by_value = grouped((group.values[key], group) for group in groups)
    if key in MEMORY_SIZES:
        sizes = rounded_sizes(map(int, by_value))
        by_value = grouped((str(sizes[int(group.values[key])]), group) for group in groups)
    elif 1 < len(by_value) <= _MAX_MERGED_VALUES:
        by_value = _merge_inexact_values(key, by_value)
    return dict(sorted(by_value.items(), key=lambda item: _input_count(item[1])))


def _merge_inexact_values(key: FactKey, by_value: _GroupsByValue) -> _GroupsByValue:
    """Merges a value such as 0.4 into the exact one that it could be. If it could be several, it counts as unknown."""
    merged: _GroupsByValue = {}
    most_exact_first = sorted(by_value, key=lambda value: ("*" in value, -len(value)))
    for value in most_exact_first:
        matches = [exact for exact in merged if could_be_equal(key, value, exact)]
        if not matches:
            merged[value] = list(by_value[value])
        elif len(matches) == 1:
            merged[matches[0]] += by_value[value]
    return {value: merged[value] for value in by_value if value in merged}


def _changed_findings(variants: dict[FactKey, _GroupsByValue], check: CheckInput) -> dict[FactKey, set[_FindingKey]]:
    """Returns, for each fact, the findings that appear or disappear when that fact alone is swapped."""
    changed: dict[FactKey, set[_FindingKey]] = {}
    tried = set()
    for one, other in _pairs_to_bisect(variants):
        keys = [key for key, value in one.differing.items() if other.differing.get(key, value) != value]
        case = (frozenset(one.findings), frozenset(other.findings), tuple(keys))
        if case in tried:
            continue
        tried.add(case)
        for key, findings in (*_bisect(keys, one, other, check), *_bisect(keys, other, one, check)):
            changed.setdefault(key, set()).update(findings)
    return changed


def _pairs_to_bisect(variants: dict[FactKey, _GroupsByValue]) -> list[tuple[_InputGroup, _InputGroup]]:
    """Pairs each group that has a rare value with the largest that has the commonest, if their findings differ."""
    pairs = []
    for by_value in variants.values():
        *rare, commonest = by_value.values()
        usual = max(commonest, key=lambda group: len(group.names))
        pairs += [(group, usual) for members in rare for group in members]
    return [(group, usual) for group, usual in dict.fromkeys(pairs) if group.findings.keys() != usual.findings.keys()]


def _bisect(
    keys: list[FactKey], base: _InputGroup, donor: _InputGroup, check: CheckInput
) -> Iterator[tuple[FactKey, set[_FindingKey]]]:
    """Yields each fact whose swap makes the findings of `base` more like the donor's, with those findings.

    It bisects, since two freezes may differ in hundreds of packages of which one matters.
    """
    swapped = _findings_by_key(swap_values(base.sample, donor.sample, keys), check)
    changed = (swapped.keys() ^ base.findings.keys()) & (donor.findings.keys() ^ base.findings.keys())
    if changed and len(keys) == 1:
        yield keys[0], changed
    elif changed:
        middle = len(keys) // 2
        yield from _bisect(keys[:middle], base, donor, check)
        yield from _bisect(keys[middle:], base, donor, check)


def _unaffected_groups(
    finding: _FindingKey, affected: list[_InputGroup], groups: list[_InputGroup]
) -> list[_InputGroup]:
    """Returns the groups with the same job that are known not to have the finding. A paste cannot show that."""
    if not affected[0].sample.environment.interpreter:
        return []
    jobs = {group.job_facts for group in affected}
    return [
        group
        for group in groups
        if group.sample.environment.interpreter and finding not in group.findings and group.job_facts in jobs
    ]


def _findings_by_key(diff_input: DiffInput, check: CheckInput) -> dict[_FindingKey, Finding]:
    return {_FindingKey(finding.id, finding.severity): finding for finding in check(diff_input)}


def _names(groups: Iterable[_InputGroup]) -> tuple[str, ...]:
    return tuple(name for group in groups for name in group.names)


def _input_count(groups: Iterable[_InputGroup]) -> int:
    return sum(len(group.names) for group in groups)


def _label(key: FactKey) -> str:
    if key.kind == "machine":
        return _MACHINE_LABELS.get(key.name, key.name.replace("_", " "))
    if key.kind == "job":
        return f"job {key.name}"
    if key.kind == "commit":
        return f"{key.name} commit"
    return key.name


def _display_order(key: FactKey) -> tuple[int, str]:
    """Sort key: the machine, job and variables in their own order, then the core packages, then the others."""
    if key.kind in ("machine", "job", "variable"):
        return 0, ""
    return (1 if key.name in _CORE_PACKAGES else 2), key.name


def _worst_severity_rank(difference: Difference) -> float:
    """Sort key: differences that change an error first, and those that change no finding last."""
    return min((severity_rank(effect.severity) for effect in difference.findings), default=inf)
