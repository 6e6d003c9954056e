"""The report on all the nodes of a job. The fields of these structs are the keys of its JSON."""

from msgspec import Struct

from envdoctor.model.comparison import Comparison
from envdoctor.model.finding import Finding
from envdoctor.model.probe import ProbeResult
from envdoctor.model.report import FAILING, SCHEMA, Ignored, Report, Verdict


class NodeGroup(Struct, frozen=True):
    """Nodes that agree in their facts, findings and probes."""

    nodes: tuple[str, ...]
    report: Report  # that of the first node


class NodeFinding(Finding, frozen=True, kw_only=True):
    """A finding, with the nodes that have it."""

    nodes: tuple[str, ...]


class AllReduceGroup(Struct, frozen=True):
    """Nodes whose ranks of the all-reduce probe had the same result."""

    nodes: tuple[str, ...]
    probe: ProbeResult


class NodesReport(Struct, frozen=True, kw_only=True):
    """The result of `--all-nodes`."""

    schema: int = SCHEMA
    envdoctor: str
    verdict: Verdict
    nodes: tuple[str, ...]
    silent: tuple[str, ...]  # the nodes that never answered, or stopped answering
    groups: tuple[NodeGroup, ...]  # the largest first
    comparison: Comparison
    together: tuple[AllReduceGroup, ...]  # the results of the all-reduce
    findings: tuple[NodeFinding, ...]
    unchecked: tuple[str, ...]
    ignored: tuple[Ignored, ...] = ()

    def exit_status(self, fail_on: str = "error") -> int:
        return int(self.verdict in FAILING[fail_on])
