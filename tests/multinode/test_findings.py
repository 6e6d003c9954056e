"""Whether an all-reduce that timed out is an error depends on the stages that its ranks reached, not on their words."""

import pytest

from envdoctor.model.probe import ProbeResult
from envdoctor.multinode.coordinator import Node
from envdoctor.multinode.findings import all_reduce_findings


def timed_out(name, stage, detail):
    node = Node(name)
    node.all_reduce_result = ProbeResult(name="all-reduce", status="timeout", detail=detail, stage=stage)
    return node


@pytest.mark.parametrize(
    ("second_stage", "severity", "blamed"),
    [("all-reduce", "error", ("gpu01", "gpu02")), (None, "warning", ("gpu02",))],
)
@pytest.mark.parametrize("detail", ["no answer in 9 s", "no answer in 9 s, in the all-reduce"])
def test_only_ranks_that_all_wait_for_each_other_are_an_error(second_stage, severity, blamed, detail):
    nodes = [timed_out("gpu01", "rendezvous", detail), timed_out("gpu02", second_stage, detail)]
    (found,) = all_reduce_findings(nodes, [], {})
    assert (found.id, found.severity, found.nodes) == ("all-reduce-unfinished", severity, blamed)
