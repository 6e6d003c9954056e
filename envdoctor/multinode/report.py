"""Builds the one report of a job from what its nodes have sent, or failed to send."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from envdoctor import __version__
from envdoctor.diff.comparable import DiffInput
from envdoctor.diff.differences import compare
from envdoctor.model.comparison import Comparison
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.finding import Finding, importance
from envdoctor.model.ids import NODE_UNUSABLE
from envdoctor.model.ignoring import ignored_among, without_ignored
from envdoctor.model.lists import grouped, some_of
from envdoctor.model.nodes import AllReduceGroup, NodeFinding, NodesReport
from envdoctor.model.report import Report, job_of, verdict_of
from envdoctor.model.rule import Rules
from envdoctor.multinode.coordinator import Node
from envdoctor.multinode.findings import all_reduce_findings, silent_node_findings, silent_nodes
from envdoctor.multinode.grouping import merged_findings, merged_gaps, mismatch_findings, node_groups, on_nodes
from envdoctor.pipeline.recorded import findings_of_versions
from envdoctor.pipeline.request import Request
from envdoctor.rulebook.loader import load_rules


def nodes_report(nodes: Sequence[Node], request: Request, gaps: Sequence[str] = ()) -> NodesReport:
    """Returns the report. Raises if every node refused the request with the same error, since no node is at fault."""
    _make_names_unique(nodes)
    refusals = _nodes_by_error(nodes, crashed=False)
    for error, names in refusals.items():
        if len(names) == len(nodes):
            raise EnvdoctorError(error)
    rules = load_rules(request.rule_folders, request.cache)
    reports = {node.name: node.check_result.report for node in nodes if node.check_result and node.check_result.report}
    comparison = _compare_nodes(reports, rules, request)
    silent = silent_nodes(nodes)
    all_reduce = _all_reduce_groups(nodes)

    all_findings = [
        *silent_node_findings(silent),
        *_unusable_findings(refusals),
        *merged_findings(reports),
        *mismatch_findings(reports, comparison),
        *all_reduce_findings(nodes, silent, rules),
    ]
    findings = [finding for finding in all_findings if without_ignored([finding], request.ignored)]
    findings.sort(key=importance)
    unchecked = [
        *_crash_gaps(nodes),
        *gaps,
        *merged_gaps(reports),
        *(f"all-reduce not checked: {group.probe.detail}" for group in all_reduce if group.probe.status == "skipped"),
    ]
    ignored = list(ignored_among(all_findings, request.ignores))
    for report in reports.values():
        ignored += report.ignored
    return NodesReport(
        envdoctor=__version__,
        verdict=verdict_of(list(findings), unchecked),
        nodes=_names(nodes),
        silent=_names(silent),
        groups=node_groups(reports, comparison),
        comparison=comparison,
        together=all_reduce,
        findings=tuple(findings),
        unchecked=tuple(unchecked),
        ignored=tuple(dict.fromkeys(ignored)),
    )


def _names(nodes: Sequence[Node]) -> tuple[str, ...]:
    return tuple(node.name for node in nodes)


def _make_names_unique(nodes: Sequence[Node]) -> None:
    """Adds the node rank to names that several nodes have, as containers on different machines may."""
    counts = Counter(_names(nodes))
    for rank, node in enumerate(nodes):
        if counts[node.name] > 1:
            node.name += f" (node rank {rank})"


def _compare_nodes(reports: Mapping[str, Report], rules: Rules, request: Request) -> Comparison:
    def check(node: DiffInput) -> list[Finding]:
        return without_ignored(findings_of_versions(node.environment, node.job, (), rules), request.ignored)

    return compare({name: DiffInput(report.environment, job_of(report)) for name, report in reports.items()}, check)


def _all_reduce_groups(nodes: Sequence[Node]) -> tuple[AllReduceGroup, ...]:
    results = {node.name: node.all_reduce_result for node in nodes if node.all_reduce_result}
    groups = grouped(((result.status, result.detail), name) for name, result in results.items())
    return tuple(AllReduceGroup(tuple(names), results[names[0]]) for names in groups.values())


def _nodes_by_error(nodes: Sequence[Node], *, crashed: bool) -> dict[str, list[str]]:
    """Returns the names of the nodes whose check crashed, or else refused to start, by their error."""
    results = {node.name: node.check_result for node in nodes if node.check_result}
    return grouped(
        (result.error, name) for name, result in results.items() if not result.report and result.crashed == crashed
    )


def _unusable_findings(refusals: Mapping[str, list[str]]) -> Iterator[NodeFinding]:
    for error, names in refusals.items():
        finding = Finding(
            id=NODE_UNUSABLE,
            subjects=tuple(names),
            severity="error",
            certainty="known",
            title=f"The check could not start: {error}",
            explanation="The check needs the job's interpreter and files, so the job would fail on the same nodes.",
        )
        yield on_nodes(finding, names)


def _crash_gaps(nodes: Sequence[Node]) -> Iterator[str]:
    for error, names in _nodes_by_error(nodes, crashed=True).items():
        yield f"{some_of(names)} not checked, because of a fault in envdoctor itself: {error}"
