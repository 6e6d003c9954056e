"""The answer for all the nodes of a job. Its fields are the keys of the JSON report."""

from msgspec import Struct

from envdoctor.model.comparison import Comparison
from envdoctor.model.finding import Finding
from envdoctor.model.probe import ProbeResult
from envdoctor.model.report import FAILING, SCHEMA, Ignored, Report, Verdict


class NodeGroup(Struct, frozen=True):
    """Nodes that agree in their facts, findings and probes."""

    nodes: tuple[str, ...]
    report: Report  # the first one's


class NodeFinding(Finding, frozen=True, kw_only=True):
    nodes: tuple[str, ...]


class JointResult(Struct, frozen=True):
    """What the probe that the nodes run together came to, on those that agree."""

    nodes: tuple[str, ...]
    probe: ProbeResult


class NodesReport(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    envdoctor: str
    verdict: Verdict
    nodes: tuple[str, ...]
    silent: tuple[str, ...]
    groups: tuple[NodeGroup, ...]  # the largest first
    comparison: Comparison
    together: tuple[JointResult, ...]
    findings: tuple[NodeFinding, ...]
    unchecked: tuple[str, ...]
    ignored: tuple[Ignored, ...] = ()

    def exit_status(self, fail_on: str = "error") -> int:
        return int(self.verdict in FAILING[fail_on])
