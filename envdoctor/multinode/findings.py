"""Findings from nodes that fell silent, and from the probe that the nodes run together."""

import re
from collections.abc import Iterator, Sequence

from envdoctor.advice.adviser import Adviser
from envdoctor.failures.probe_findings import failure_findings
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.ids import ALL_REDUCE_UNFINISHED, NODE_SILENT
from envdoctor.model.lists import grouped, some_of
from envdoctor.model.nodes import NodeFinding
from envdoctor.model.report import job_of
from envdoctor.model.rule import Rules
from envdoctor.multinode.coordinator import Node
from envdoctor.multinode.grouping import on_nodes
from envdoctor.multinode.layout import MEETING

_LOST_A_PEER = re.compile(
    r"(?:closed|reset) by (?:remote )?peer|remote process exited|Broken pipe|Failed to recv", re.I
)
_AMONG_THE_OTHERS = ("joining the other nodes", "in the all-reduce", "in the training step")  # the probe's stages


def silent_nodes(nodes: Sequence[Node]) -> list[Node]:
    # Once a rank has given up or is lost, the others are not waited for.
    called_off = any(node.tried and node.tried.status in ("failed", "skipped") for node in nodes)
    called_off |= any(node.joined and node.connection is None for node in nodes)
    waited_for = (node for node in nodes if node.connection is None or not called_off or not node.checked)
    return [node for node in waited_for if not node.checked or (node.joined and not node.tried)]


def silence(nodes: Sequence[Node]) -> Iterator[NodeFinding]:
    def how(node: Node) -> str:
        if node.address is None:
            return "never answered"
        return f"stopped answering during {'the all-reduce' if node.checked else 'its own check'}"

    if names := [node.name for node in nodes]:
        ways = grouped((how(node), node.name) for node in nodes)
        finding = Finding(
            id=NODE_SILENT,
            severity="error",
            certainty="likely",
            title=f"No answer from {some_of(names)}",
            explanation="A node that is down, stuck on a file system or cut off makes all the others wait for it.",
            evidence=tuple(f"{some_of(each)} {way}" for way, each in ways.items()),
            fixes=(
                Fix("Leave it out (sbatch --exclude), and tell the cluster's administrators"),
                Fix(f"If it is only slow, raise --timeout; behind a firewall, set {MEETING} to an open HOST:PORT"),
            ),
        )
        yield on_nodes(finding, names)


def joint_findings(nodes: Sequence[Node], silent: Sequence[Node], rules: Rules) -> Iterator[NodeFinding]:
    results = {node: node.tried for node in sorted(nodes, key=lambda node: node.tried_at) if node.tried}
    failures = [node for node, result in results.items() if result.failure]
    causes = [node for node in failures if not _LOST_A_PEER.search(results[node].detail)]
    if not causes and (any(node.joined for node in silent) or "skipped" in {each.status for each in results.values()}):
        return  # the rest follows from that
    for node in (causes or failures)[:1]:
        assert node.checked and node.checked.report
        report, names = (
            node.checked.report,
            [each.name for each in failures if results[each].detail == results[node].detail],
        )
        environment, job = report.environment, job_of(report)
        found = failure_findings([results[node]], rules, environment, job)
        for finding in Adviser(environment, job, rules).findings(found):
            yield on_nodes(finding, names)
    late = grouped((result.detail, node.name) for node, result in results.items() if result.status == "timeout")
    if late and not failures:
        yield _unfinished(late)


def _unfinished(late: dict[str, list[str]]) -> NodeFinding:
    slow = [name for detail in late if not any(stage in detail for stage in _AMONG_THE_OTHERS) for name in late[detail]]
    if slow:  # a slow import is not a broken network
        explanation, fix = f"{some_of(slow)} did not get as far as joining the others in time.", "Raise --timeout"
    else:
        explanation = "Each works alone, so the network between them is at fault, or the choice of an interface."
        fix = "Name an interface that all nodes share in NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME"
    finding = Finding(
        id=ALL_REDUCE_UNFINISHED,
        severity="warning" if slow else "error",
        certainty="likely",
        title="The nodes did not finish an all-reduce together",
        explanation=explanation,
        evidence=tuple(f"{some_of(names)}: {detail}" for detail, names in late.items()),
        fixes=(Fix(fix),),
    )
    return on_nodes(finding, slow or [name for names in late.values() for name in names])
