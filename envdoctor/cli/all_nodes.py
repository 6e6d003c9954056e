"""envdoctor prologue --all-nodes"""

import sys
from functools import partial

from envdoctor.cluster.meeting import meet
from envdoctor.model.nodes import NodesReport
from envdoctor.pipeline import Request


def check_all_nodes(request: Request, output_format: str, fail_on: str) -> int:
    """Prints the one report, on the first node, and returns the exit status."""
    return meet(request, fail_on, partial(_show, output_format), sys.argv[1:])


def _show(output_format: str, report: NodesReport) -> None:
    from envdoctor.render.json_report import json_text
    from envdoctor.render.nodes import nodes_markdown, write_nodes

    if output_format == "text":
        write_nodes(report, sys.stdout)
    else:
        sys.stdout.write(json_text(report, keep_host=True) if output_format == "json" else nodes_markdown(report))
    sys.stdout.flush()
