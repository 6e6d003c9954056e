"""Tells whether a program that is started with plain `python` may start further processes itself."""

import ast
import re
from collections.abc import Sequence

from envdoctor.jobs.launch.launchers import Launch
from envdoctor.model.settings import named

# Libraries that start workers of their own, or submit them to a cluster.
_LIBRARIES = (
    "ray", "verl", "openrlhf", "lightning", "pytorch_lightning", "lightning_fabric", "litgpt", "nemo", "nemo_run",
    "nemo_rl", "submitit", "torchx", "torch_xla", "detectron2", "fairseq", "ignite", "sagemaker", "modal",
)  # fmt: skip
_SPAWNING_FUNCTIONS = (
    "spawn",
    "start_processes",
    "notebook_launcher",
    "debug_launcher",
    "elastic_launch",
    "launch_agent",
)
_NAMES_A_LAUNCHER = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|accelerate launch|^(deepspeed|mpirun|srun)\b"
)
_STARTS_A_PROGRAM = ("Popen", "check_call", "call", "system", "run", "execvp")
# The last part of a setting that counts or places workers: `trainer.n_gpus_per_node`, `--actor_num_nodes`.
_COUNTS_WORKERS = re.compile(
    r"(?:^|[._])(?:n?nodes|n?gpus|ngpu|devices|world_size|nprocs?|num_processes|num_machines)(?:_per_node)?$"
    r"|(?:^|_)ray(?:_|$)"
)


def may_spawn(launch: Launch, scripts: Sequence[tuple[str, ast.Module]]) -> bool:
    """Whether the launch's arguments, its module or its scripts suggest that it starts workers."""
    for key, setting in named(launch.arguments).items():
        if _COUNTS_WORKERS.search(key) and setting.lower_text not in ("1", "false"):
            return True
    if launch.runs_module and not launch.dialect:
        package = (launch.script or "").partition("/")[0]
        if not scripts or package in _LIBRARIES:  # nothing is known of an installed module
            return True
    return any(_spawns(tree) for _, tree in scripts)


def _spawns(tree: ast.Module) -> bool:
    imported: set[str] = set()
    called: set[str] = set()
    names_launcher = False
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                imported.update(alias.name.partition(".")[0] for alias in names)
            case ast.ImportFrom(str(module), level=0):
                imported.add(module.partition(".")[0])
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
                called.add(name)
            case ast.Constant(str(text)) if "\n" not in text:
                names_launcher = names_launcher or bool(_NAMES_A_LAUNCHER.search(text))
    return (
        not imported.isdisjoint(_LIBRARIES)
        or not called.isdisjoint(_SPAWNING_FUNCTIONS)
        or called >= {"Process", "init_process_group"}
        or (names_launcher and not called.isdisjoint(_STARTS_A_PROGRAM))
    )
