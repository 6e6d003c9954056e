"""The reports of many nodes as one, in time linear in their number."""

from collections.abc import Iterator, Mapping

from msgspec.structs import asdict

from envdoctor.diff.comparable import Subject
from envdoctor.diff.differences import Judge, compare
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.comparison import Comparison, Difference
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.ids import NODES_DIFFER
from envdoctor.model.lists import grouped, some_of
from envdoctor.model.nodes import NodeFinding, NodeGroup
from envdoctor.model.report import Report, job_of

# Ranks that differ in one of these may hang, or compute differently. Other differences are only shown.
_MUST_MATCH = (
    "Python", "driver", "GPU", "GPU count", "torch build", *packages_with(Trait.SAME_ON_ALL_NODES),
    "nvidia-nccl-cu11", "nvidia-nccl-cu12", "nvidia-nccl-cu13",
)  # fmt: skip


def on_nodes(finding: Finding, nodes: list[str] | tuple[str, ...]) -> NodeFinding:
    return NodeFinding(**asdict(finding), nodes=tuple(nodes))


def compare_nodes(reports: Mapping[str, Report], judge: Judge) -> Comparison:
    return compare({name: Subject(report.environment, job_of(report)) for name, report in reports.items()}, judge)


def groups_of(reports: Mapping[str, Report], comparison: Comparison) -> tuple[NodeGroup, ...]:
    def outcome(report: Report) -> tuple[object, ...]:
        findings = frozenset((each.id, each.severity) for each in report.findings)
        return report.verdict, findings, tuple((each.name, each.status, each.device) for each in report.probes)

    alike = {name: number for number, names in enumerate(comparison.groups) for name in names}
    groups = grouped(((alike[name], outcome(report)), name) for name, report in reports.items()).values()
    return tuple(NodeGroup(tuple(names), reports[names[0]]) for names in sorted(groups, key=len, reverse=True))


def findings_of(reports: Mapping[str, Report], comparison: Comparison) -> Iterator[NodeFinding]:
    """Each once, in the words of the first node that has it."""
    found = grouped(((each.id, each.severity), (name, each)) for name in reports for each in reports[name].findings)
    for holders in found.values():
        yield on_nodes(holders[0][1], list(dict.fromkeys(name for name, _ in holders)))
    if telling := [each for each in comparison.differences if each.fact.removesuffix(" commit") in _MUST_MATCH]:
        odd = {name for each in telling for name in _odd_ones(each)}
        finding = Finding(
            id=NODES_DIFFER,
            severity="warning",
            certainty="known",
            title=f"The nodes differ in {some_of([each.fact for each in telling])}",
            explanation="The ranks of one job must run the same code on like devices, or they may hang or drift apart.",
            fixes=(Fix("Give every node the same environment, or leave the odd ones out (sbatch --exclude)"),),
        )
        yield on_nodes(finding, [name for name in reports if name in odd])


def _odd_ones(difference: Difference) -> list[str]:
    """With no value that is the commonest, all of them."""
    *rare, common = difference.values
    odd = rare if len(common.inputs) > len(rare[-1].inputs) else difference.values
    return [name for value in odd for name in value.inputs]


def gaps_of(reports: Mapping[str, Report]) -> Iterator[str]:
    for gap, names in grouped((gap, name) for name, report in reports.items() for gap in report.unchecked).items():
        yield gap if len(names) == len(reports) > 1 else f"{some_of(names)}: {gap}"
