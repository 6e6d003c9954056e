"""Findings about nodes that did not answer, and about the all-reduce probe that the nodes run together."""

import re
from collections.abc import Iterator, Sequence

from envdoctor.advice.adviser import Adviser
from envdoctor.failures.probe_findings import failure_findings
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.ids import ALL_REDUCE_UNFINISHED, NODE_SILENT
from envdoctor.model.lists import grouped, some_of
from envdoctor.model.nodes import NodeFinding
from envdoctor.model.probe import ProbeResult
from envdoctor.model.report import job_of
from envdoctor.model.rule import Rules
from envdoctor.multinode.coordinator import Node
from envdoctor.multinode.grouping import on_nodes
from envdoctor.multinode.layout import RDZV_ENDPOINT
from envdoctor.probing.all_reduce import COLLECTIVE_STAGES

# What gloo, NCCL and the store say when another rank has gone.
_LOST_A_PEER = re.compile(
    r"(?:closed|reset) by (?:remote )?peer|remote process exited|Broken pipe|Failed to recv", re.I
)


def silent_nodes(nodes: Sequence[Node]) -> list[Node]:
    """Returns the nodes that were waited for, and that did not report their own check or their all-reduce."""
    rank_gave_up = any(
        node.all_reduce_result and node.all_reduce_result.status in ("failed", "skipped") for node in nodes
    )
    rank_lost = any(node.in_all_reduce and node.connection is None for node in nodes)

    def is_silent(node: Node) -> bool:
        if not node.check_result:
            return True
        if not node.in_all_reduce or node.all_reduce_result:
            return False
        # Once a rank has given up or is lost, those that are still connected are not waited for.
        return node.connection is None or not (rank_gave_up or rank_lost)

    return list(filter(is_silent, nodes))


def silent_node_findings(silent: Sequence[Node]) -> Iterator[NodeFinding]:
    """Yields one finding for all of the silent nodes, if there are any."""
    if not silent:
        return
    names = [node.name for node in silent]
    names_by_description = grouped((_describe_silence(node), node.name) for node in silent)
    finding = Finding(
        id=NODE_SILENT,
        severity="error",
        certainty="likely",
        title=f"No answer from {some_of(names)}",
        explanation="A node that is down, stuck on a file system or cut off makes all the others wait for it.",
        evidence=tuple(f"{some_of(group)} {description}" for description, group in names_by_description.items()),
        fixes=(
            Fix("Leave the node out (sbatch --exclude), and tell the cluster's administrators"),
            Fix(
                f"If the node is only slow, raise --timeout; "
                f"behind a firewall, set {RDZV_ENDPOINT} to an open HOST:PORT"
            ),
        ),
    )
    yield on_nodes(finding, names)


def _describe_silence(node: Node) -> str:
    if node.address is None:
        return "never answered"
    return f"stopped answering during {'the all-reduce' if node.check_result else 'its own check'}"


def all_reduce_findings(nodes: Sequence[Node], silent: Sequence[Node], rules: Rules) -> Iterator[NodeFinding]:
    """Yields the findings of the first rank that failed by itself, or else one for the ranks that timed out."""
    results = {
        node: node.all_reduce_result
        for node in sorted(nodes, key=lambda node: node.all_reduce_result_at)
        if node.all_reduce_result
    }
    # The stage and the error of each rank that failed, the earliest first.
    errors = {node: (result.stage, result.failure.key) for node, result in results.items() if result.failure}
    failed_by_itself = [node for node, (_, error) in errors.items() if not _LOST_A_PEER.search(error)]
    rank_missing = any(node.in_all_reduce for node in silent) or any(
        result.status == "skipped" for result in results.values()
    )
    if rank_missing and not failed_by_itself:
        return  # whatever happened to the other ranks follows from that
    if errors:
        first = (failed_by_itself or list(errors))[0]
        assert first.check_result and first.check_result.report
        environment, job = first.check_result.report.environment, job_of(first.check_result.report)
        names = [node.name for node, error in errors.items() if error == errors[first]]
        findings = failure_findings([results[first]], rules, environment, job)
        for finding in Adviser(environment, job, rules).safe_findings(findings):
            yield on_nodes(finding, names)
    elif timeouts := {node: result for node, result in results.items() if result.status == "timeout"}:
        yield _timeout_finding(timeouts)


def _timeout_finding(timeouts: dict[Node, ProbeResult]) -> NodeFinding:
    still_starting = [node.name for node, result in timeouts.items() if result.stage not in COLLECTIVE_STAGES]
    if still_starting:  # a slow import is not a broken network
        explanation = f"{some_of(still_starting)} did not get as far as joining the others in time."
        fix = "Raise --timeout"
    else:
        explanation = (
            "Each node works alone, so the fault is in the network between them or in the choice of interface."
        )
        fix = "Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to a network interface that all the nodes share"
    names_by_detail = grouped((result.detail, node.name) for node, result in timeouts.items())
    finding = Finding(
        id=ALL_REDUCE_UNFINISHED,
        severity="warning" if still_starting else "error",
        certainty="likely",
        title="The nodes did not finish an all-reduce together",
        explanation=explanation,
        evidence=tuple(f"{some_of(names)}: {detail}" for detail, names in names_by_detail.items()),
        fixes=(Fix(fix),),
    )
    return on_nodes(finding, still_starting or [node.name for node in timeouts])
