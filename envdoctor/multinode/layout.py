"""Which nodes a job has, which of them this is, and where they meet: from what srun or torchrun has set."""

import os
import re
import socket
import subprocess
import zlib
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice, product
from typing import NamedTuple

from envdoctor.model.errors import EnvdoctorError

MEETING = "ENVDOCTOR_MEETING"  # HOST:PORT, for a site that opens only some ports
INVITATION = "ENVDOCTOR_INVITATION"  # "PORT TOKEN", from the envdoctor that called srun
MOST_NODES = 2**16
_FIRST_PORT, _PORTS = 20_000, 10_000  # below those that the kernel hands out
_FIRST_SPECIAL_STEP = 2**32 - 16  # the batch script, or salloc's shell


class Roster(NamedTuple):
    names: list[str]  # under torchrun, stand-ins until each node tells its own
    position: int | None  # None where the nodes are yet to be started with srun
    name: str = ""
    host: str = ""
    port: int = 0
    token: str = ""  # tells this job from another
    gathers: bool = False
    invited: bool = False


def read_roster(variables: Mapping[str, str] = os.environ) -> Roster | None:
    """None for a node's further tasks: its first speaks for them."""
    try:
        roster = _of_torchrun(variables) if "TORCHELASTIC_RUN_ID" in variables else _of_slurm(variables)
    except KeyError as error:
        raise EnvdoctorError(f"--all-nodes: the launcher did not set {error.args[0]}") from None
    if roster and roster.position is not None and roster.position >= len(roster.names):
        raise EnvdoctorError(f"--all-nodes: this is node {roster.position} of only {len(roster.names)}")
    return roster


def _of_torchrun(variables: Mapping[str, str]) -> Roster | None:
    if _number(variables, "LOCAL_RANK"):
        return None
    count, position = _number(variables, "GROUP_WORLD_SIZE"), _number(variables, "GROUP_RANK")
    token = f"{variables['TORCHELASTIC_RUN_ID']}/{variables['MASTER_PORT']}"
    host, port = _chosen(variables) or (variables["MASTER_ADDR"], _port_for(token))
    name = variables.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
    return Roster([f"node rank {each}" for each in range(count)], position, name, host, port, token, position == 0)


def _of_slurm(variables: Mapping[str, str]) -> Roster | None:
    if "SLURM_JOB_NODELIST" not in variables:
        raise EnvdoctorError("--all-nodes must be run in a Slurm job, or by torchrun on each node")
    of_job = expand(variables["SLURM_JOB_NODELIST"])
    step = variables.get("SLURM_STEP_ID", "")
    in_step = step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP
    if in_step and _number(variables, "SLURM_LOCALID"):
        return None
    if not in_step or ("SLURM_PTY_PORT" in variables and INVITATION not in variables):
        host, port = _chosen(variables) or ("", 0)
        return Roster(of_job, None, "", host, port, os.urandom(16).hex(), gathers=True)
    names, name = expand(variables["SLURM_STEP_NODELIST"]), variables["SLURMD_NODENAME"]
    if INVITATION in variables:
        port_text, _, token = variables[INVITATION].partition(" ")
        host, port = _chosen(variables) or (variables["SLURM_LAUNCH_NODE_IPADDR"], int(port_text))
        names = of_job
    else:
        token = f"{variables['SLURM_JOB_ID']}.{step}"
        host, port = _chosen(variables) or (_address_of(names[0]), _port_for(token))
    position = names.index(name) if name in names else _number(variables, "SLURM_NODEID")
    invited = INVITATION in variables
    return Roster(names, position, name, host, port, token, position == 0 and not invited, invited)


def _number(variables: Mapping[str, str], name: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", variables[name]) or int(variables[name]) > MOST_NODES:
        raise EnvdoctorError(f"--all-nodes: {name} must be a number up to {MOST_NODES}, not {variables[name]!r}")
    return int(variables[name])


def _chosen(variables: Mapping[str, str]) -> tuple[str, int] | None:
    if not variables.get(MEETING):
        return None
    match = re.fullmatch(r"\[?([\w.:-]+?)\]?:([0-9]{1,5})", variables[MEETING])
    if not match or not 0 < int(match[2]) < 2**16:
        raise EnvdoctorError(f"{MEETING} must be HOST:PORT, not {variables[MEETING]!r}")
    return match[1], int(match[2])


def _port_for(token: str) -> int:
    return _FIRST_PORT + zlib.crc32(token.encode(errors="replace")) % _PORTS


def _address_of(node: str) -> str:
    """Slurm's name for a node need not be a host name. A container has no scontrol."""
    with suppress(OSError, subprocess.TimeoutExpired):
        command = ["scontrol", "show", "node", node]
        shown = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=5).stdout
        if address := re.search(r"\bNodeAddr=(\S+)", shown):
            return address[1]
    return node


def expand(hostlist: str) -> list[str]:
    """Slurm's `gpu[01-03,7],login` as names."""
    names: list[str] = []
    if not re.fullmatch(r"(?:[\w.,-]|\[[0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*\])+", hostlist):
        raise EnvdoctorError(f"{hostlist[:200]!r} is not a list of Slurm nodes")
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist):
        parts = re.split(r"\[(.*?)\]", pattern)
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        names += map("".join, islice(product(*choices), MOST_NODES + 1))
        if len(names) > MOST_NODES:
            raise EnvdoctorError(f"--all-nodes takes at most {MOST_NODES} nodes")
    if not names:
        raise EnvdoctorError(f"{hostlist[:200]!r} names no node")
    return names


def _numbers(ranges: str) -> list[str]:
    bounds = (each.partition("-") for each in ranges.split(","))
    numbers = (str(n).zfill(len(low)) for low, _, high in bounds for n in range(int(low), int(high or low) + 1))
    return list(islice(numbers, MOST_NODES + 1))
