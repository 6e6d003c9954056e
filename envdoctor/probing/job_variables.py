"""Checks the user's variables that the probes replace or leave out, since the job would meet their real values."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from envdoctor.model.check import Gap, JobVariables, Outcome
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.job import Job
from envdoctor.probing.variables import CACHE_FOLDERS, DROPPED_PREFIXES, folder_state, is_dropped, may_run_elsewhere

if TYPE_CHECKING:
    from envdoctor.hardware.network import Address

_GLOO, _NCCL = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"
_NCCL_ADDRESS_VARIABLES = ("NCCL_COMM_ID", "NCCL_SOCKET_FAMILY", "NCCL_RAS_ADDR")  # replaced for the rehearsal's ranks
_MODEL_CACHES = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE")
_MAX_NAMES_PER_PREFIX = 2  # more are listed as PREFIX_*


class _InterfaceProblem(NamedTuple):
    """Why the interfaces that a variable names cannot be used."""

    text: str
    fatal: bool  # the backend is certain to refuse the value


def check_job_variables(environment: Environment, job: Job, job_variables: JobVariables) -> Iterator[Outcome]:
    """Yields findings and gaps for a job on this machine. Its launch and its scripts may set variables of their own."""
    variables, scheduled = job_variables.values, job_variables.scheduled
    watched = {name for name in (_GLOO, _NCCL, *CACHE_FOLDERS) if variables.get(name)}
    mentioned = _strings_and_names(job_variables.scripts) if watched else set()
    # The shell computes these, or the script may set them itself.
    unknown = {name for name in watched if "$" in variables[name] or name in mentioned}

    unchecked = [*unknown, *_never_checked(variables)]
    for name in sorted(watched - unknown):
        value, elsewhere = variables[name], may_run_elsewhere(environment, scheduled=scheduled)
        if name in CACHE_FOLDERS:
            state = folder_state(value)
            if state == "usable":
                continue
            # A shared model cache is often read-only on purpose.
            if state is None or elsewhere or (state == "read-only" and name in _MODEL_CACHES):
                unchecked.append(name)
            else:
                yield _folder_finding(name, value)
        elif _may_be_distributed(job):
            from envdoctor.hardware.network import interface_addresses

            addresses = interface_addresses()
            if addresses is None or (name == _NCCL and environment.backend == "cpu"):
                unchecked.append(name)
            elif problem := _interface_problem(name, value, addresses, variables, job):
                if elsewhere:
                    yield Gap(f"{name}={value} not checked: {problem.text}, but the job may run on other machines")
                    continue
                used = _uses_backend(name, environment) and _starts_process_group(job, mentioned)
                # A shell script may have been written for other machines, or set it only under a condition.
                certain = problem.fatal and used and name not in job_variables.set_in_files
                yield _interface_finding(name, value, problem.text, addresses, certain=certain)
    if job_variables.probed and unchecked:
        yield _unchecked_finding(unchecked)


def _strings_and_names(scripts: Iterable[ast.Module]) -> set[str]:
    """Returns the string constants of the scripts, and the names that they use."""
    words = set()
    for node in (node for tree in scripts for node in ast.walk(tree)):
        match node:
            case ast.Constant(value=str(word)) | ast.Attribute(attr=word) | ast.Name(id=word):
                words.add(word)
    return words


def _never_checked(variables: Mapping[str, str]) -> Iterator[str]:
    """Yields the variables that can fail a job, that the probes run without, and that no other check covers."""
    for name, value in variables.items():
        if name == "PYTHONWARNINGS":  # only the action "error", which may be abbreviated, ends a job
            if any(option.strip().startswith("e") for option in value.split(",")):
                yield name
        elif name == "WANDB_MODE":
            if value not in ("online", "offline", "disabled"):
                yield name
        elif name in _NCCL_ADDRESS_VARIABLES or (is_dropped(name) and name not in (*CACHE_FOLDERS, "PYTHONINSPECT")):
            yield name


def _may_be_distributed(job: Job) -> bool:
    return job.without_assumptions().facts.get("distributed") != "none"


def _uses_backend(name: str, environment: Environment) -> bool:
    """Returns whether a distributed job on this machine would use this variable's backend."""
    if name == _GLOO:
        return environment.backend == "cpu"
    return environment.backend == "cuda" and bool(environment.gpus)


def _starts_process_group(job: Job, mentioned: set[str]) -> bool:
    facts = job.without_assumptions().facts
    if facts.get("distributed") in ("ddp", "fsdp", "fsdp2", "deepspeed") or "zero_stage" in facts:
        return True
    return facts.get("processes", 1) != 1 and "init_process_group" in mentioned


def _interface_problem(
    name: str, value: str, addresses: list["Address"], variables: Mapping[str, str], job: Job
) -> _InterfaceProblem | None:
    if len(value) < 2:  # torch and NCCL both ignore it
        return None
    if name == _GLOO:
        wanted = value.removesuffix(",").split(",")
        present = {address.interface for address in addresses}
        if missing := [interface for interface in wanted if interface not in present]:
            return _InterfaceProblem(f"this machine has no interface {missing[0]!r} with an address", fatal=True)
        chosen = [address for address in addresses if address.interface in wanted]
    else:
        chosen = nccl_addresses(value, variables.get("NCCL_SOCKET_FAMILY"), addresses)
        if not chosen:
            # With NCCL_COMM_ID, the first connection takes its interface from that.
            return _InterfaceProblem("no interface of this machine matches it", fatal="NCCL_COMM_ID" not in variables)
    if not any(address.running for address in chosen):
        return _InterfaceProblem(f"this machine's interface {chosen[0].interface} is down", fatal=False)
    if job.without_assumptions().facts.get("nodes", 1) != 1 and chosen[0].interface == "lo":
        return _InterfaceProblem("other nodes cannot reach a loopback interface", fatal=False)
    return None


def nccl_addresses(value: str, family: str | None, addresses: list["Address"]) -> list["Address"]:
    """Returns what NCCL_SOCKET_IFNAME selects: by prefix, by whole name after `=`, or all others after `^`."""
    excluding, listed = value.startswith("^"), value.removeprefix("^")
    exact = listed.startswith("=")
    names = tuple(filter(None, (entry.partition(":")[0] for entry in listed.removeprefix("=").split(","))))

    def is_selected(address: "Address") -> bool:
        other_family = "AF_INET" if address.ipv6 else "AF_INET6"
        if address.ipv6_loopback or family == other_family:
            return False
        matches = not names or (address.interface in names if exact else address.interface.startswith(names))
        return matches != excluding

    return list(filter(is_selected, addresses))


def _interface_finding(name: str, value: str, problem: str, addresses: list["Address"], *, certain: bool) -> Finding:
    backend = "gloo" if name == _GLOO else "NCCL"
    present = ", ".join(dict.fromkeys(address.interface for address in addresses if address.running)) or "none"
    return Finding(
        id="network-interface-unusable",
        subjects=(name,),
        severity="error" if certain else "warning",
        certainty="known" if certain else "likely",
        title=f"{name} names no usable network interface",
        explanation=f"The processes of a job that uses {backend} cannot connect: {problem}.",
        evidence=(f"{name}={value}", f"interfaces that are up: {present}"),
        fixes=(
            Fix(f"Set {name} to an interface that all of the job's nodes have and can reach"),
            Fix(f"Unset {name}, so that {backend} chooses one itself", env={name: None}),
        ),
    )


def _folder_finding(name: str, value: str) -> Finding:
    return Finding(
        id="cache-folder-unwritable",
        subjects=(name,),
        severity="warning",
        certainty="likely",
        title=f"{name} names a folder that cannot be written",
        explanation="The job fails as soon as a library stores something there.",
        evidence=(f"{name}={value}",),
        fixes=(Fix(f"Set {name} to a folder that you can write"),),
    )


def _unchecked_finding(names: list[str]) -> Finding:
    for prefix in DROPPED_PREFIXES:
        if sum(name.startswith(prefix) for name in names) > _MAX_NAMES_PER_PREFIX:
            names = [f"{prefix}*" if name.startswith(prefix) else name for name in names]
    return Finding(
        id="variables-not-checked",
        severity="info",
        certainty="known",
        title=f"Variables that were not checked: {', '.join(sorted(set(names)))}",
        explanation="The probes ran without these variables, so as not to join the real job or write to its folders.",
    )
