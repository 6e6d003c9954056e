"""Reads a job's nodes, this node's rank and the rendezvous address from the variables that Slurm or torchrun set."""

import os
import re
import socket
import zlib
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice, product
from typing import NamedTuple

from envdoctor.model.errors import EnvdoctorError
from envdoctor.runtime.files import decode
from envdoctor.runtime.process import run_command

RDZV_ENDPOINT = "ENVDOCTOR_MEETING"  # HOST:PORT, for a site that opens only some ports
RDZV_TOKEN = "ENVDOCTOR_RDZV_TOKEN"  # "PORT TOKEN", which a coordinator sets for the agents that it starts with srun
_MAX_NODES = 2**16
_PORTS = range(20_000, 30_000)  # below the kernel's ephemeral ports
_FIRST_SPECIAL_STEP = 2**32 - 16  # step ids from here on are the batch script, or salloc's shell
_SCONTROL_SECONDS = 5
_RANGE = r"[0-9]{1,9}(?:-[0-9]{1,9})?"
_HOSTLIST = re.compile(rf"(?:[\w.,-]|\[{_RANGE}(?:,{_RANGE})*\])+")


class NodeLayout(NamedTuple):
    """The nodes of a job, and this process's role among them."""

    names: list[str]  # under torchrun these are placeholders, until each agent sends its own
    node_rank: int | None  # None if this process is no agent, and has to start the agents with srun
    name: str = ""  # of this node
    host: str = ""  # of the coordinator
    port: int = 0  # of the coordinator; 0 lets it take any free one
    token: str = ""  # tells this job's agents from those of another
    is_coordinator: bool = False
    started_by_coordinator: bool = False


def read_layout(variables: Mapping[str, str] = os.environ) -> NodeLayout | None:
    """Returns the layout, or None in any task but a node's first, which reports for the whole node."""
    try:
        layout = _torchrun_layout(variables) if "TORCHELASTIC_RUN_ID" in variables else _slurm_layout(variables)
    except KeyError as error:
        raise EnvdoctorError(f"--all-nodes needs {error.args[0]}, which the launcher did not set") from None
    if layout and layout.node_rank is not None and layout.node_rank >= len(layout.names):
        raise EnvdoctorError(
            f"--all-nodes: the launcher set the node rank to {layout.node_rank}, "
            f"which must be below the number of nodes, {len(layout.names)}"
        )
    return layout


def _torchrun_layout(variables: Mapping[str, str]) -> NodeLayout | None:
    if _read_number(variables, "LOCAL_RANK") > 0:
        return None
    node_count = _read_number(variables, "GROUP_WORLD_SIZE")
    node_rank = _read_number(variables, "GROUP_RANK")
    token = f"{variables['TORCHELASTIC_RUN_ID']}/{variables['MASTER_PORT']}"
    host, port = _configured_endpoint(variables) or (variables["MASTER_ADDR"], _port_for(token))
    name = variables.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
    names = [f"node rank {rank}" for rank in range(node_count)]
    return NodeLayout(names, node_rank, name, host, port, token, is_coordinator=node_rank == 0)


def _slurm_layout(variables: Mapping[str, str]) -> NodeLayout | None:
    if "SLURM_JOB_NODELIST" not in variables:
        raise EnvdoctorError("--all-nodes must be run in a Slurm job, or by torchrun on each node")
    job_nodes = expand_hostlist(variables["SLURM_JOB_NODELIST"])
    step = variables.get("SLURM_STEP_ID", "")
    in_step = step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP
    if in_step and _read_number(variables, "SLURM_LOCALID") > 0:
        return None
    started_by_coordinator = RDZV_TOKEN in variables
    in_interactive_shell = "SLURM_PTY_PORT" in variables and not started_by_coordinator  # from `srun --pty`
    if not in_step or in_interactive_shell:
        host, port = _configured_endpoint(variables) or ("", 0)
        return NodeLayout(job_nodes, None, host=host, port=port, token=os.urandom(16).hex(), is_coordinator=True)

    step_nodes = expand_hostlist(variables["SLURM_STEP_NODELIST"])
    name = variables["SLURMD_NODENAME"]
    if started_by_coordinator:
        names = job_nodes
        port_text, _, token = variables[RDZV_TOKEN].partition(" ")
        host, port = _configured_endpoint(variables) or (variables["SLURM_LAUNCH_NODE_IPADDR"], int(port_text))
    else:
        names = step_nodes
        token = f"{variables['SLURM_JOB_ID']}.{step}"
        host, port = _configured_endpoint(variables) or (_slurm_address(names[0]), _port_for(token))
    node_rank = names.index(name) if name in names else _read_number(variables, "SLURM_NODEID")
    is_coordinator = node_rank == 0 and not started_by_coordinator
    return NodeLayout(names, node_rank, name, host, port, token, is_coordinator, started_by_coordinator)


def _read_number(variables: Mapping[str, str], name: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", variables[name]) or int(variables[name]) > _MAX_NODES:
        raise EnvdoctorError(f"--all-nodes: {name} must be a number up to {_MAX_NODES}, not {variables[name]!r}")
    return int(variables[name])


def _configured_endpoint(variables: Mapping[str, str]) -> tuple[str, int] | None:
    """Returns the rendezvous host and port that the user has set, if any."""
    endpoint = variables.get(RDZV_ENDPOINT)
    if not endpoint:
        return None
    match = re.fullmatch(r"\[?([\w.:-]+?)\]?:([0-9]{1,5})", endpoint)
    if not match or not 0 < int(match[2]) < 2**16:
        raise EnvdoctorError(f"{RDZV_ENDPOINT} must be HOST:PORT, not {endpoint!r}")
    return match[1], int(match[2])


def _port_for(token: str) -> int:
    """Returns a port that every node of a job can work out by itself."""
    return _PORTS[zlib.crc32(token.encode(errors="replace")) % len(_PORTS)]


def _slurm_address(node: str) -> str:
    """Returns a node's address, since its name in Slurm need not be a host name. Without scontrol, returns the name."""
    with suppress(OSError):  # a container has no scontrol
        output = decode(run_command(["scontrol", "show", "node", node], _SCONTROL_SECONDS).stdout)
        if address := re.search(r"\bNodeAddr=(\S+)", output or ""):
            return address[1]
    return node


def expand_hostlist(hostlist: str) -> list[str]:
    """Returns the names in a Slurm host list such as `gpu[01-03,7],login`."""
    if not _HOSTLIST.fullmatch(hostlist):
        raise EnvdoctorError(f"{hostlist[:200]!r} is not a list of Slurm nodes")
    names: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist):  # split at the commas outside brackets
        parts = re.split(r"\[(.*?)\]", pattern)  # literal text and ranges take turns
        choices = [_expand_ranges(part) if index % 2 else [part] for index, part in enumerate(parts)]
        names += map("".join, islice(product(*choices), _MAX_NODES + 1))
        if len(names) > _MAX_NODES:
            raise EnvdoctorError(f"--all-nodes can check at most {_MAX_NODES} nodes")
    if not names:
        raise EnvdoctorError(f"the Slurm node list {hostlist[:200]!r} names no node")
    return names


def _expand_ranges(ranges: str) -> list[str]:
    """Returns the numbers in `01-03,7`, with their leading zeros. It stops once there are too many for any job."""
    bounds = (text.partition("-") for text in ranges.split(","))
    numbers = (str(n).zfill(len(low)) for low, _, high in bounds for n in range(int(low), int(high or low) + 1))
    return list(islice(numbers, _MAX_NODES + 1))
