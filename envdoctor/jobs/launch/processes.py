"""Counts the nodes, processes and GPUs of a launch."""

import ast
import re
from collections.abc import Sequence

from msgspec.structs import replace

from envdoctor.frameworks import FRAMEWORKS, framework_named
from envdoctor.frameworks.shared.builder import JobBuilder
from envdoctor.frameworks.shared.framework import OTHER_LAUNCHER, UNREADABLE
from envdoctor.jobs.launch import slurm
from envdoctor.jobs.launch.env_wrappers import CONTAINER_PROGRAMS, ENVIRONMENT_MANAGERS
from envdoctor.jobs.launch.launchers import Launch
from envdoctor.jobs.launch.spawning import may_spawn
from envdoctor.jobs.launch.wrappers import MPI_LAUNCHERS, SCHEDULERS, TRANSPARENT
from envdoctor.model.job import Job, Value
from envdoctor.model.settings import Marker, Setting, Settings

_STARTS_RANKS = {*SCHEDULERS, *MPI_LAUNCHERS} - {"sbatch"}
_ACCELERATE_FLAGS = {"processes": "num_processes", "nodes": "num_machines"}
_ALLOCATION = re.compile(r"--(?:gres[= ]gpu|gpus-per-node)[=: ](?:[\w.-]+:)?(\d{1,4})(?![\w:])")
# How many processes there are, as torchrun, Open MPI, PMI and srun tell each of them.
_WORLD_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def process_facts(launch: Launch, scripts: Sequence[tuple[str, ast.Module]] = ()) -> tuple[Job, Job]:
    """Returns the facts that the launcher's flags state, and those that follow unless the job says otherwise.

    This covers every launcher but accelerate, whose flags are read together with its config.
    """
    if launch.launcher == OTHER_LAUNCHER or _uses_ray(launch):
        return Job(), Job()
    if launch.launcher == "python":
        if may_spawn(launch, scripts):
            return Job(), Job()
        nodes, processes = _nodes_and_tasks(launch)
        # Several tasks may be ranks of one job, or as many jobs.
        implied_by_tasks = {"processes": processes, "nodes": nodes, "distributed": "none" if processes == 1 else None}
        return Job(), Job.stated_by(launch.source, implied_by_tasks)
    nodes, per_node = map(_count, _process_layout(launch))
    processes = nodes * per_node if nodes and per_node else None
    facts: dict[str, Value | None] = {"processes": processes, "nodes": nodes if launch.flags or per_node else None}
    if launch.launcher == "deepspeed":
        return Job.stated_by(launch.source, facts | {"distributed": "deepspeed"}), Job()
    if launch.hides_arguments:  # they may ask for sharding
        return Job.stated_by(launch.source, facts), Job()
    implied: dict[str, Value | None] = {}
    if max(nodes or 0, per_node or 0) > 1:
        implied["distributed"] = "ddp"
    elif processes:
        implied["distributed"] = "none"
    return Job.stated_by(launch.source, facts), Job.stated_by(launch.source, implied)


def implied_by_accelerate(launch: Launch, accelerate: JobBuilder) -> Job:
    """Returns the facts that follow from `accelerate launch` unless the job says otherwise."""
    several = int(accelerate.job.facts.get("processes", 1)) > 1 and not launch.hides_arguments
    # A config that was not seen presumably suits the allocation.
    nodes = None if "num_machines" in accelerate.settings else _count(launch.variables.get(slurm.NODES, ""))
    return Job.stated_by(launch.source, {"distributed": "ddp" if several else None, "nodes": nodes})


def doubt_hidden_counts(launch: Launch, accelerate: JobBuilder, config: Settings) -> None:
    """Withdraws accelerate's counts if hidden flags, or a config that was not found, may override them."""
    hiding = launch.flags.get(Marker.HIDDEN_FLAGS)
    if not hiding and not config:
        hiding = launch.flags.get("config_file")
    for fact, flag in _ACCELERATE_FLAGS.items():
        if hiding and flag not in launch.flags:
            accelerate.withdraw(fact, hiding)


def size_unknown(launch: Launch | None, accelerate: JobBuilder) -> bool:
    """Would it be a guess to assume one node, with a process for each visible GPU?"""
    unreadable = not accelerate.open.keys().isdisjoint(_ACCELERATE_FLAGS)
    if launch is None:
        return unreadable
    is_scheduled = not set(launch.wrappers).isdisjoint(SCHEDULERS)
    if launch.launcher == "accelerate":
        several_nodes = launch.variables.get(slurm.NODES, "1") != "1"
        uncounted = "processes" not in accelerate.job.facts and is_scheduled
        return unreadable or several_nodes or uncounted
    if launch.launcher in ("python", OTHER_LAUNCHER) or _uses_ray(launch) or is_scheduled:
        return True
    nodes, per_node = _process_layout(launch)
    return not _count(nodes) or UNREADABLE in per_node


def _uses_ray(launch: Launch) -> bool:
    by_variables = any(framework.uses_ray(launch.variables) for framework in FRAMEWORKS if framework.uses_ray)
    return "ray" in launch.wrappers or by_variables


def _nodes_and_tasks(launch: Launch) -> tuple[int | None, int | None]:
    """Returns the nodes and the total processes of a script that has no launcher of its own."""
    starters = _STARTS_RANKS.intersection(launch.wrappers)
    hidden_options = any(word.startswith("$") for wrapper in launch.start.wrappers for word in wrapper.options)
    if not starters:
        one_of_many = any(launch.variables.get(name, "1") != "1" for name in _WORLD_SIZES)
        may_be_replicated = not set(launch.wrappers) <= {*TRANSPARENT, *ENVIRONMENT_MANAGERS, *CONTAINER_PROGRAMS}
        return (None, None) if one_of_many or may_be_replicated else (1, 1)
    if starters - {"salloc"} != {"srun"} or hidden_options:
        return None, None
    nodes, per_node = (_count(launch.variables.get(name, "")) for name in (slurm.NODES, slurm.TASKS_PER_NODE))
    total = nodes * per_node if nodes and per_node else None
    if slurm.TASKS not in launch.variables:
        return nodes, total
    tasks = _count(launch.variables[slurm.TASKS])
    if tasks == 1:
        return 1, 1
    return nodes, tasks if total in (None, tasks) else None


def _process_layout(launch: Launch) -> tuple[str, str]:
    """Returns the nodes and the processes per node, as written. The second is empty if every GPU gets a process."""
    flags, variables = {key: setting.lower_text for key, setting in launch.flags.items()}, launch.variables
    process_layout = framework_named(launch.dialect).process_layout
    if process_layout and not launch.script:
        return process_layout(variables)
    # Flags that cannot be seen may override either default.
    default_one, default_all = (UNREADABLE, UNREADABLE) if Marker.HIDDEN_FLAGS in flags else ("1", "")
    if launch.launcher == "torchrun":
        by_default = default_one if launch.script else default_all  # the trainers' own commands take every GPU
        nodes, per_node = variables.get("PET_NNODES", default_one), variables.get("PET_NPROC_PER_NODE", by_default)
        return flags.get("nnodes", nodes), flags.get("nproc_per_node", per_node)
    included = flags.get("include", flags.get("i", ""))
    hosts = included.split("@")
    if all(":" in host for host in hosts):
        return str(len(hosts)), str(_count_devices(hosts[0].partition(":")[2]) or UNREADABLE)
    may_span_nodes = "hostfile" in flags or "H" in flags or len(hosts) > 1 or UNREADABLE in included
    nodes = flags.get("num_nodes", UNREADABLE if may_span_nodes else default_one)
    return nodes, flags.get("num_gpus", flags.get("num_accelerators", default_all))


def _count(text: str) -> int | None:
    """Parses a positive number of processes or nodes."""
    return (int(text) or None) if text.isdecimal() and len(text) < 7 else None


def _count_devices(devices: str) -> int | None:
    """Counts the GPUs in a list such as `0,1`. None if the list sets no known limit."""
    return None if devices in ("", "all", "-1") or "$" in devices else len(devices.strip(",").split(","))


def _allocated_gpus(launch: Launch) -> int | None:
    """Returns the GPUs that the scheduler allocates on each node. A step's request overrides its job's."""
    options = [" ".join(wrapper.options) for wrapper in launch.start.wrappers if wrapper.name in SCHEDULERS]
    counts = _ALLOCATION.findall(" ".join(options))
    return int(counts[-1]) if counts else None


def gpu_limit(launch: Launch | None, accelerate: Settings) -> Setting | None:
    """Returns the number of a node's GPUs that the job is confined to, with its source."""
    # accelerate overwrites CUDA_VISIBLE_DEVICES with its own list.
    if (ids := accelerate.get("gpu_ids")) and (count := _count_devices(ids.lower_text)):
        return replace(ids, value=count)
    if launch and (
        count := _count_devices(launch.variables.get("CUDA_VISIBLE_DEVICES", "")) or _allocated_gpus(launch)
    ):
        return Setting(count, launch.source)
    return None
