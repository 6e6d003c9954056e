"""Merges the reports of many nodes, in time linear in their number."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import asdict

from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.comparison import Comparison, Difference, FactKey
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.ids import NODES_DIFFER
from envdoctor.model.lists import grouped, some_of
from envdoctor.model.nodes import NodeFinding, NodeGroup
from envdoctor.model.report import Report

_VERSION_OR_PATH = re.compile(r"\b\d+\.\d[\w.+]*|^/.*")
_NCCL_PACKAGES = ("nvidia-nccl-cu11", "nvidia-nccl-cu12", "nvidia-nccl-cu13")
_SHARED_PACKAGES = (*packages_with(Trait.SAME_ON_ALL_NODES), *_NCCL_PACKAGES)
# Ranks that differ in one of these may hang, or compute differently. Other differences are only shown.
_MUST_MATCH = {
    *(FactKey("machine", name) for name in ("python", "driver", "gpu", "gpu_count", "torch_build")),
    *(FactKey("package", name) for name in _SHARED_PACKAGES),
    *(FactKey("commit", name) for name in _SHARED_PACKAGES),
}


def on_nodes(finding: Finding, nodes: Iterable[str]) -> NodeFinding:
    """Returns the finding together with the names of the nodes that have it."""
    return NodeFinding(**asdict(finding), nodes=tuple(nodes))


def node_groups(reports: Mapping[str, Report], comparison: Comparison) -> tuple[NodeGroup, ...]:
    """Groups the nodes that agree in their facts, findings and probe results, the largest group first."""

    def outcome(report: Report) -> tuple[object, ...]:
        findings = frozenset((finding.id, finding.severity) for finding in report.findings)
        return report.verdict, findings, tuple((probe.name, probe.status, probe.device) for probe in report.probes)

    group_numbers = {name: number for number, names in enumerate(comparison.groups) for name in names}
    groups = grouped(((group_numbers[name], outcome(report)), name) for name, report in reports.items()).values()
    return tuple(NodeGroup(tuple(names), reports[names[0]]) for names in sorted(groups, key=len, reverse=True))


def merged_findings(reports: Mapping[str, Report]) -> Iterator[NodeFinding]:
    """Yields each of the nodes' findings once, in the words of the first node that has it.

    Versions and paths can differ between nodes with the same fault, so in the subjects they count only for an id that
    some node has twice.
    """
    id_counts = (Counter(finding.id for finding in report.findings) for report in reports.values())
    repeated_ids = {finding_id for counts in id_counts for finding_id, count in counts.items() if count > 1}

    def key(finding: Finding) -> tuple[object, ...]:
        subjects = finding.subjects
        if finding.id not in repeated_ids:
            subjects = tuple(_VERSION_OR_PATH.sub("*", subject) for subject in subjects)
        return finding.id, finding.severity, subjects

    occurrences = grouped((key(finding), (name, finding)) for name in reports for finding in reports[name].findings)
    for same in occurrences.values():
        _, first = same[0]
        yield on_nodes(first, dict.fromkeys(name for name, _ in same))


def merged_gaps(reports: Mapping[str, Report]) -> Iterator[str]:
    """Yields each of the nodes' gaps once, with the nodes' names unless all have it."""
    for gap, names in grouped((gap, name) for name, report in reports.items() for gap in report.unchecked).items():
        yield gap if len(names) == len(reports) > 1 else f"{some_of(names)}: {gap}"


def mismatch_findings(names: Iterable[str], comparison: Comparison) -> Iterator[NodeFinding]:
    """Yields a warning if the nodes differ in something that all ranks have to share."""
    mismatches = [difference for difference in comparison.differences if difference.key in _MUST_MATCH]
    if not mismatches:
        return
    outliers = {name for difference in mismatches for name in _outliers(difference)}
    finding = Finding(
        id=NODES_DIFFER,
        severity="warning",
        certainty="known",
        title=f"The nodes differ in {some_of([difference.fact for difference in mismatches])}",
        explanation="All ranks of a job must run the same code on identical devices, or they may hang or diverge.",
        fixes=(Fix("Give every node the same environment, or exclude the nodes that differ (sbatch --exclude)"),),
    )
    yield on_nodes(finding, (name for name in names if name in outliers))


def _outliers(difference: Difference) -> list[str]:
    """Returns the nodes that lack the commonest value, or all nodes if no one value is the commonest."""
    *rare, commonest = difference.values
    variants = rare if len(commonest.inputs) > len(rare[-1].inputs) else difference.values
    return [name for variant in variants for name in variant.inputs]
