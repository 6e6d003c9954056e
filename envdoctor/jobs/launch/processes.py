"""How many processes a launch starts, and on how many GPUs."""

import ast
import re
from collections.abc import Sequence

from msgspec.structs import replace

from envdoctor.frameworks import FRAMEWORKS, framework_named
from envdoctor.frameworks.shared.builder import JobBuilder
from envdoctor.frameworks.shared.framework import OTHER_LAUNCHER, UNREADABLE
from envdoctor.jobs.launch import slurm
from envdoctor.jobs.launch.command import SCHEDULERS
from envdoctor.jobs.launch.env_wrappers import CONTAINER_PROGRAMS, ENVIRONMENT_MANAGERS
from envdoctor.jobs.launch.launchers import Launch
from envdoctor.jobs.launch.wrappers import MPI_LAUNCHERS, TRANSPARENT
from envdoctor.jobs.script.spawning import may_spawn
from envdoctor.model.job import Job, Value
from envdoctor.model.settings import Marker, Setting, Settings

_STARTS_RANKS = {*SCHEDULERS, *MPI_LAUNCHERS} - {"sbatch"}
_ACCELERATE_FLAGS = {"processes": "num_processes", "nodes": "num_machines"}
_ALLOCATION = re.compile(r"--(?:gres[= ]gpu|gpus-per-node)[=: ](?:[\w.-]+:)?(\d{1,4})(?![\w:])")
# How many processes there are, as torchrun, Open MPI, PMI and srun tell each of them.
_WORLD_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def process_facts(launch: Launch, scripts: Sequence[tuple[str, ast.Module]] = ()) -> tuple[Job, Job]:
    """What the flags of any launcher but accelerate state, and what follows unless the job says otherwise."""
    if launch.launcher == OTHER_LAUNCHER or _uses_ray(launch):
        return Job(), Job()
    if launch.launcher == "python":
        if may_spawn(launch, scripts):
            return Job(), Job()
        nodes, processes = _tasks(launch)
        # Several tasks may be ranks of one job, or as many jobs.
        alone = {"processes": processes, "nodes": nodes, "distributed": "none" if processes == 1 else None}
        return Job(), Job.stated_by(launch.source, alone)
    nodes, each = map(_count, _shape(launch))
    processes = nodes * each if nodes and each else None
    facts: dict[str, Value | None] = {"processes": processes, "nodes": nodes if launch.flags or each else None}
    if launch.launcher == "deepspeed":
        return Job.stated_by(launch.source, facts | {"distributed": "deepspeed"}), Job()
    if launch.hides_arguments:  # they may ask for sharding
        return Job.stated_by(launch.source, facts), Job()
    several = max(nodes or 0, each or 0) > 1
    implied = {"distributed": "ddp" if several else "none" if processes else None}
    return Job.stated_by(launch.source, facts), Job.stated_by(launch.source, implied)


def implied_by_accelerate(launch: Launch, accelerated: JobBuilder) -> Job:
    several = int(accelerated.job.facts.get("processes", 1)) > 1 and not launch.hides_arguments
    # A config that was not seen presumably suits the allocation.
    nodes = None if "num_machines" in accelerated.settings else _count(launch.variables.get(slurm.NODES, ""))
    return Job.stated_by(launch.source, {"distributed": "ddp" if several else None, "nodes": nodes})


def doubt_hidden_counts(launch: Launch, accelerated: JobBuilder, config: Settings) -> None:
    """accelerate's counts may be among flags that cannot be seen, or in a config that was not found."""
    hiding = launch.flags.get(Marker.HIDDEN_FLAGS) or (None if config else launch.flags.get("config_file"))
    for fact, flag in _ACCELERATE_FLAGS.items():
        if hiding and flag not in launch.flags:
            accelerated.withdraw(fact, hiding)


def size_unknown(launch: Launch | None, accelerated: JobBuilder) -> bool:
    """Would it be a guess to take a count that is not known as one node, with a process for each GPU in sight?"""
    unreadable = not accelerated.open.keys().isdisjoint(_ACCELERATE_FLAGS)
    if launch is None:
        return unreadable
    if launch.launcher == "accelerate":
        several_nodes = launch.variables.get(slurm.NODES, "1") != "1"
        uncounted = "processes" not in accelerated.job.facts and not set(launch.wrappers).isdisjoint(SCHEDULERS)
        return unreadable or several_nodes or uncounted
    if (
        launch.launcher in ("python", OTHER_LAUNCHER)
        or _uses_ray(launch)
        or not set(launch.wrappers).isdisjoint(SCHEDULERS)
    ):
        return True
    nodes, each = _shape(launch)
    return not _count(nodes) or UNREADABLE in each


def _uses_ray(launch: Launch) -> bool:
    by_variables = any(framework.uses_ray(launch.variables) for framework in FRAMEWORKS if framework.uses_ray)
    return "ray" in launch.wrappers or by_variables


def _tasks(launch: Launch) -> tuple[int | None, int | None]:
    """Nodes, and processes in all, of a script that has no launcher of its own."""
    starters = _STARTS_RANKS.intersection(launch.wrappers)
    hidden_options = any(word.startswith("$") for wrapper in launch.start.wrappers for word in wrapper.options)
    if not starters:
        one_of_many = any(launch.variables.get(name, "1") != "1" for name in _WORLD_SIZES)
        multiplied = not set(launch.wrappers) <= {*TRANSPARENT, *ENVIRONMENT_MANAGERS, *CONTAINER_PROGRAMS}
        return (None, None) if one_of_many or multiplied else (1, 1)
    if starters - {"salloc"} != {"srun"} or hidden_options:
        return None, None
    nodes, each = (_count(launch.variables.get(name, "")) for name in (slurm.NODES, slurm.TASKS_PER_NODE))
    spread = nodes * each if nodes and each else None
    if slurm.TASKS not in launch.variables:
        return nodes, spread
    tasks = _count(launch.variables[slurm.TASKS])
    return (1, 1) if tasks == 1 else (nodes, tasks if spread in (None, tasks) else None)


def _shape(launch: Launch) -> tuple[str, str]:
    """Nodes, and processes on each, as they are written. The second is empty where every GPU gets one."""
    flags, variables = {key: setting.lower_text for key, setting in launch.flags.items()}, launch.variables
    process_layout = framework_named(launch.dialect).process_layout
    if process_layout and not launch.script:
        return process_layout(variables)
    one, every = (UNREADABLE, UNREADABLE) if Marker.HIDDEN_FLAGS in flags else ("1", "")
    if launch.launcher == "torchrun":
        by_default = one if launch.script else every  # the trainers' own commands take every GPU
        nodes, each = variables.get("PET_NNODES", one), variables.get("PET_NPROC_PER_NODE", by_default)
        return flags.get("nnodes", nodes), flags.get("nproc_per_node", each)
    included = flags.get("include", flags.get("i", ""))
    hosts = included.split("@")
    if all(":" in host for host in hosts):
        return str(len(hosts)), str(_listed(hosts[0].partition(":")[2]) or UNREADABLE)
    elsewhere = "hostfile" in flags or "H" in flags or len(hosts) > 1 or UNREADABLE in included
    nodes = flags.get("num_nodes", UNREADABLE if elsewhere else one)
    return nodes, flags.get("num_gpus", flags.get("num_accelerators", every))


def _count(text: str) -> int | None:
    return (int(text) or None) if text.isdecimal() and len(text) < 7 else None


def _listed(devices: str) -> int | None:
    return None if devices in ("", "all", "-1") or "$" in devices else len(devices.strip(",").split(","))


def _allocated(launch: Launch) -> int | None:
    """The GPUs that the scheduler gives it on each node. A step's own request counts over its job's."""
    options = [" ".join(wrapper.options) for wrapper in launch.start.wrappers if wrapper.name in SCHEDULERS]
    counts = _ALLOCATION.findall(" ".join(options))
    return int(counts[-1]) if counts else None


def gpu_limit(launch: Launch | None, accelerate: Settings) -> Setting | None:
    """The number of a node's GPUs that the job is confined to."""
    # accelerate overwrites CUDA_VISIBLE_DEVICES with its own list.
    if (ids := accelerate.get("gpu_ids")) and (count := _listed(ids.lower_text)):
        return replace(ids, value=count)
    if launch and (count := _listed(launch.variables.get("CUDA_VISIBLE_DEVICES", "")) or _allocated(launch)):
        return Setting(count, launch.source)
    return None
