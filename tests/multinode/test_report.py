"""Merging the nodes' own reports into one."""

import io

import msgspec
import pytest
from msgspec.structs import replace

from envdoctor import Report
from envdoctor.model.environment import Origin
from envdoctor.model.finding import Finding
from envdoctor.multinode.coordinator import Node
from envdoctor.multinode.layout import expand_hostlist
from envdoctor.multinode.protocol import NodeCheckResult
from envdoctor.multinode.render import nodes_markdown, write_nodes
from envdoctor.multinode.report import nodes_report
from envdoctor.pipeline.request import Request
from tests.support.cli import DATA


def checked_node(name, *, findings=(), **environment):
    """Returns a node that has sent a report with these findings, and these fields in its environment."""
    stored = msgspec.json.decode((DATA / "report-schema-1.json").read_bytes(), type=Report)
    report = replace(stored, verdict="broken" if findings else "ready", findings=findings, probes=(), unchecked=())
    node = Node(name)
    node.check_result = NodeCheckResult(replace(report, environment=replace(stored.environment, **environment)))
    return node


def report_on(*nodes):
    return nodes_report(nodes, Request(timeout=60))


def error_about(subject):
    return Finding(id="fault", subjects=(subject,), severity="error", certainty="known", title=subject, explanation="")


def test_the_odd_one_of_64_is_named():
    names = expand_hostlist("node[01-64]")
    nodes = [checked_node(name, driver="535.104.05" if name == "node07" else "550.54.15") for name in names]
    nodes[8].check_result = NodeCheckResult(error="ZeroDivisionError", crashed=True)
    report = report_on(*nodes)
    write_nodes(report, text := io.StringIO())
    for shown in (text.getvalue(), nodes_markdown(report)):
        assert "node07: driver 535.104.05, the other 62: 550.54.15" in shown
        assert "1 warning; look at node07." in shown
        assert "node09 not checked, because of a fault in envdoctor itself" in shown
    assert [len(group.nodes) for group in report.groups] == [62, 1]
    assert report.exit_status() == 0


def test_the_comparison_includes_the_api_check():
    """peft 0.15.2 imports a name that transformers has only from 4.43."""
    stack = {"torch": "2.3.1", "transformers": "4.42.4", "accelerate": "0.31.0"}
    report = report_on(
        checked_node("good", packages=stack | {"peft": "0.12.0"}),
        checked_node("bad", packages=stack | {"peft": "0.15.2"}),
    )
    (difference,) = report.comparison.differences
    assert difference.fact == "peft"
    assert ("name-missing", ("bad",)) in [(effect.id, effect.inputs) for effect in difference.findings]


@pytest.mark.parametrize(
    ("one", "other", "ids"),
    [
        ({"python": "3.10.12"}, {"python": "3.11.7"}, ["nodes-differ"]),
        ({"packages": {"peft": "0.12.0"}}, {"packages": {"peft": "0.13.2"}}, ["nodes-differ"]),
        (
            {"origins": {"peft": Origin("git", commit="aaaaaaa")}},
            {"origins": {"peft": Origin("git", commit="bbbbbbb")}},
            ["nodes-differ"],
        ),
        ({"glibc": "2.31"}, {"glibc": "2.36"}, []),
        (
            {"packages": {"driver": "1.0"}},
            {"packages": {"driver": "2.0"}},
            [],
        ),  # a package, with a machine fact's label
    ],
)
def test_only_a_difference_that_can_affect_training_is_a_warning(one, other, ids):
    report = report_on(checked_node("a", **one), checked_node("b", **other))
    assert len(report.comparison.differences) == 1
    assert [found.id for found in report.findings] == ids


def test_two_findings_with_one_id_on_a_node_are_both_reported():
    both = (error_about("peft"), error_about("trl"))
    report = report_on(checked_node("a", findings=both), checked_node("b", findings=both[1:]))
    assert [(found.title, found.nodes) for found in report.findings] == [("peft", ("a",)), ("trl", ("a", "b"))]


def test_one_fault_whose_details_differ_between_nodes_is_reported_once():
    report = report_on(*(checked_node(name, findings=(error_about(f"/tmp/{name}"),)) for name in "ab"))
    assert [found.nodes for found in report.findings] == [("a", "b")]


@pytest.mark.parametrize(
    ("one", "other", "nodes"),
    [("accelerate", "safetensors", [("a",), ("b",)]), ("peft 0.12.0", "peft 0.13.2", [("a", "b")])],
)
def test_nodes_share_a_finding_only_if_it_is_about_the_same_package(one, other, nodes):
    report = report_on(
        checked_node("a", findings=(error_about(one),)), checked_node("b", findings=(error_about(other),))
    )
    assert [found.nodes for found in report.findings] == nodes
