"""envdoctor prologue --all-nodes"""

import sys
from functools import partial

from envdoctor.cli.options import FailOn, Format
from envdoctor.model.nodes import NodesReport
from envdoctor.multinode.flow import meet
from envdoctor.pipeline.request import Request


def check_all_nodes(request: Request, output_format: Format, fail_on: FailOn) -> bool:
    """Prints the one report, on the first node. Is there a reason to stop the job?"""
    status = meet(request, fail_on.value, partial(_show, output_format), sys.argv[1:])
    if status > 1:  # the first node could not do its job, and has said why
        sys.exit(status)
    return bool(status)


def _show(output_format: Format, report: NodesReport) -> None:
    from envdoctor.multinode.render import nodes_markdown, write_nodes
    from envdoctor.render.json_report import json_text

    if output_format is Format.text:
        write_nodes(report, sys.stdout)
    else:
        sys.stdout.write(json_text(report) if output_format is Format.json else nodes_markdown(report))
    sys.stdout.flush()
