"""Checks every node of a job, and the nodes together, on the launcher that the cluster already has."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.lists import some_of
from envdoctor.model.nodes import NodesReport
from envdoctor.multinode import protocol as messages
from envdoctor.multinode.agent import take_part
from envdoctor.multinode.coordinator import Gathering, Node
from envdoctor.multinode.layout import INVITATION, Roster, read_roster
from envdoctor.pipeline.request import Request
from envdoctor.runtime.files import STDIN
from envdoctor.runtime.fork import ForkedCall

Show = Callable[[NodesReport], None]
_LONGEST_JOINT_SECONDS = 180.0
_LEAVING_SECONDS = 3.0


def meet(request: Request, fail_on: str, show: Show, arguments: Sequence[str]) -> int:
    """The exit status, the same on every node. One node shows the report; `arguments` start envdoctor on the others."""
    started = time.monotonic()
    if request.pastes:
        raise EnvdoctorError("--all-nodes checks the nodes themselves, and cannot go with --from")
    roster = read_roster()
    if roster is None:
        return 0
    if not roster.gathers:
        return _follow(roster, request, fail_on, show, started)
    with ExitStack() as stack:
        if roster.position is not None:  # apart, so that this node's own trouble is only one more answer
            stack.enter_context(ForkedCall(lambda: take_part(roster, request, started), started + request.timeout))
        gathering = stack.enter_context(Gathering(roster))
        srun = (
            stack.enter_context(_srun(roster, gathering.port, request, arguments)) if roster.position is None else None
        )
        status = 2
        try:
            gathering.hear_checks(
                started + request.timeout * messages.GATHERING, lambda: bool(srun and srun.poll() is not None)
            )
            if srun and srun.poll() and not any(node.address for node in gathering.nodes):
                raise EnvdoctorError(f"srun could not start envdoctor on the nodes (status {srun.returncode})")
            gaps = _try_together(gathering, request, started)
            from envdoctor.multinode.report import nodes_report

            report = nodes_report(gathering.nodes, request, gaps)
            show(report)
            status = report.exit_status(fail_on)
        finally:
            gathering.end(status)
    return status


def _try_together(gathering: Gathering, request: Request, started: float) -> list[str]:
    """Returns what was left unchecked."""
    if request.no_probes or len(gathering.nodes) < 2:
        return []
    devices = {node: device for node in gathering.nodes if (device := _working_device(node))}
    on_gpu = [node for node in devices if devices[node] != "cpu"]
    # A node without its GPU must not hide how the others do.
    nodes = on_gpu if len(on_gpu) > 1 else list(devices)
    if len(nodes) < 2:
        return ["all-reduce not checked: it needs two nodes that work"]
    deadline = min(started + request.timeout, time.monotonic() + _LONGEST_JOINT_SECONDS)
    gathering.try_together(nodes, len(on_gpu) > 1, deadline)
    gaps = ["NCCL not checked: it needs two nodes with a GPU that works"] * (len(on_gpu) == 1)
    left_out = [node.name for node in gathering.nodes if not node.joined]
    return gaps + [f"{some_of(left_out)} took no part in the all-reduce"] * bool(left_out)


def _working_device(node: Node) -> str | None:
    probes = node.checked.report.probes if node.connection and node.checked and node.checked.report else ()
    # With `--probe imports` there is only that one.
    first = next((each for each in probes if each.name == "device"), None) or next(iter(probes), None)
    return first.device if first and first.status == "passed" else None


def _follow(roster: Roster, request: Request, fail_on: str, show: Show, started: float) -> int:
    checked, status = take_part(roster, request, started)
    if roster.invited:
        return 0  # the envdoctor that called srun has the last word
    if status is not None:
        return status
    from envdoctor.multinode.report import nodes_report

    # The first node is the silent one. The second says so for all, and any other only if it is broken itself.
    first, own = Node(roster.names[0]), Node(roster.name)
    own.checked = checked
    unheard = [f"the other {len(roster.names) - 2} not heard: the first node gathers them"] * (len(roster.names) > 2)
    report = nodes_report([first, own], request, gaps=unheard)
    if roster.position == 1 or not checked.report or checked.report.verdict == "broken":
        show(report)
    return report.exit_status(fail_on)


@contextmanager
def _srun(roster: Roster, port: int, request: Request, arguments: Sequence[str]) -> Iterator["subprocess.Popen[bytes]"]:
    count = len(roster.names)
    shape = f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--overlap"
    # A site's defaults may end a step at its first failure, or keep our variables from it.
    manners = "--kill-on-bad-exit=0", "--wait=0", "--export=ALL", "--mpi=none", "--quiet", "--job-name=envdoctor"
    try:
        srun = subprocess.Popen(
            ["srun", *shape, *manners, sys.executable, "-m", "envdoctor", *arguments],
            env=os.environ | {INVITATION: f"{port} {roster.token}"},
            stdin=None if STDIN in request.job_files else subprocess.DEVNULL,
            stdout=sys.stderr,
        )
    except OSError as error:
        raise EnvdoctorError(f"--all-nodes cannot start srun: {error.strerror}") from None
    try:
        yield srun
    finally:
        for harder in (srun.terminate, srun.kill):  # on SIGTERM, srun cancels its step
            with suppress(subprocess.TimeoutExpired):
                srun.wait(_LEAVING_SECONDS)
            harder()
