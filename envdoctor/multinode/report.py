"""From what the nodes have said, and have not, to the one report."""

from collections import Counter
from collections.abc import Iterator, Sequence

from envdoctor import __version__
from envdoctor.diff.comparable import Subject
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.finding import Finding, importance
from envdoctor.model.ids import NODE_UNUSABLE
from envdoctor.model.ignoring import ignored_among, without_ignored
from envdoctor.model.lists import grouped, some_of
from envdoctor.model.nodes import JointResult, NodeFinding, NodesReport
from envdoctor.model.report import verdict_of
from envdoctor.multinode import findings as joint
from envdoctor.multinode import grouping
from envdoctor.multinode.coordinator import Node
from envdoctor.multinode.grouping import on_nodes
from envdoctor.pipeline.recorded import findings_of_versions
from envdoctor.pipeline.request import Request
from envdoctor.rulebook.loader import load_rules


def nodes_report(nodes: Sequence[Node], request: Request, gaps: Sequence[str] = ()) -> NodesReport:
    _tell_apart(nodes)
    refusals = [node.checked.problem for node in nodes if node.checked and not node.checked.our_fault]
    if len(refusals) == len(nodes) and len(set(refusals)) == 1 and refusals[0]:
        raise EnvdoctorError(refusals[0])  # no node is to blame for what was asked
    rules = load_rules(request.rule_folders, request.cache)

    def judge(subject: Subject) -> list[Finding]:
        findings = findings_of_versions(subject.environment, subject.job, (), rules)
        return without_ignored(findings, request.ignored)

    reports = {node.name: node.checked.report for node in nodes if node.checked and node.checked.report}
    comparison = grouping.compare_nodes(reports, judge)
    silent = joint.silent_nodes(nodes)
    found = [
        *joint.silence(silent),
        *_refusals(nodes),
        *grouping.findings_of(reports, comparison),
        *joint.joint_findings(nodes, silent, rules),
    ]
    findings = sorted((each for each in found if without_ignored([each], request.ignored)), key=importance)
    unchecked = [*_faults(nodes), *gaps, *grouping.gaps_of(reports)]
    tried = grouped(((node.tried.status, node.tried.detail), node) for node in nodes if node.tried)
    unchecked += [f"all-reduce not checked: {detail}" for status, detail in tried if status == "skipped"]
    ignored = [
        *ignored_among(found, request.ignores),
        *(each for report in reports.values() for each in report.ignored),
    ]
    return NodesReport(
        envdoctor=__version__,
        verdict=verdict_of(list(findings), unchecked),
        nodes=_names(nodes),
        silent=_names(silent),
        groups=grouping.groups_of(reports, comparison),
        comparison=comparison,
        together=tuple(JointResult(_names(each), each[0].tried) for each in tried.values() if each[0].tried),
        findings=tuple(findings),
        unchecked=tuple(unchecked),
        ignored=tuple(dict.fromkeys(ignored)),
    )


def _names(nodes: Sequence[Node]) -> tuple[str, ...]:
    return tuple(node.name for node in nodes)


def _tell_apart(nodes: Sequence[Node]) -> None:
    """Containers on several machines may share one host name."""
    counts = Counter(_names(nodes))
    for position, node in enumerate(nodes):
        node.name += f" (node rank {position})" * (counts[node.name] > 1)


def _refusals(nodes: Sequence[Node]) -> Iterator[NodeFinding]:
    problems = ((node.checked.problem, node.name) for node in nodes if node.checked and not node.checked.our_fault)
    for problem, names in grouped(each for each in problems if each[0]).items():
        explanation = "The check could not begin there, for lack of something that the job needs too."
        finding = Finding(
            id=NODE_UNUSABLE,
            subjects=(problem,),
            severity="error",
            certainty="known",
            title=problem,
            explanation=explanation,
        )
        yield on_nodes(finding, names)


def _faults(nodes: Sequence[Node]) -> Iterator[str]:
    faults = grouped((node.checked.problem, node.name) for node in nodes if node.checked and node.checked.our_fault)
    return (f"{some_of(names)} not checked, after a fault in envdoctor itself: {why}" for why, names in faults.items())
