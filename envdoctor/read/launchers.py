"""What each launcher makes of its arguments."""

import re
from collections.abc import Callable
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from envdoctor.model.setup import Entries, Entry
from envdoctor.read.entries import entries_of
from envdoctor.read.flags import leading_flags, script_arguments


class Launch(Struct, frozen=True, kw_only=True):
    source: str
    launcher: str  # what starts the processes: python, torchrun, accelerate or deepspeed
    flags: Entries = {}  # the launcher's
    script: str | None = None
    dialect: str | None = None  # of the arguments, where the command alone tells
    arguments: Entries = {}
    positional: tuple[str, ...] = ()
    program: str = ""  # as typed
    wrappers: tuple[str, ...] = ()  # srun, uv and the like
    container: str | None = None  # the program or option that starts it in one
    activation: str | None = None  # an earlier line of its script that may change the environment
    variables: dict[str, str] = {}
    folder: str = ""  # where it runs
    gpus_allocated: int | None = None  # on each node


Reader = Callable[[list[str], str], Launch | None]

_TORCHRUN_SWITCHES = ("standalone", "m", "module", "no_python", "run_path", "use_env", "virtual_local_rank")
_SWITCHES = {
    "python": (*"mubdiqsvxBEIOPS", "OO"),
    "torchrun": _TORCHRUN_SWITCHES,
    "deepspeed": (
        *("module", "no_python", "no_local_rank", "no_ssh", "no_ssh_check", "force_multi", "save_pid"),
        *("elastic_training", "bind_cores_to_rank"),
    ),
    "accelerate": (
        *("q", "quiet", "m", "module", "no_python", "debug", "same_network", "enable_cpu_affinity", "downcast_bf16"),
        *("cpu", "multi_gpu", "tpu", "use_deepspeed", "use_fsdp", "use_megatron_lm", "use_parallelism_config", "fp16"),
        *("dynamo_use_fullgraph", "dynamo_use_dynamic", "dynamo_use_regional_compilation"),
    ),
}
# Modules that stand for a command.
_MODULES = {
    "torch.distributed.run": ["torchrun"],
    "torch.distributed.launch": ["torchrun"],
    "accelerate.commands.launch": ["accelerate", "launch"],
    "accelerate.commands.accelerate_cli": ["accelerate"],
    "deepspeed.launcher.runner": ["deepspeed"],
    "llamafactory.cli": ["llamafactory-cli"],
}
_DIALECTS = {"axolotl": "axolotl", "llama_recipes": "llama-recipes", "llama_cookbook": "llama-recipes"}
_TRL_TRAINERS = ("sft", "dpo", "grpo", "kto", "reward", "rloo")


def reader_for(program: str) -> Reader | None:
    name = PurePath(program).name.removesuffix(".exe")
    return _READERS.get("python" if re.fullmatch(r"python[\d.]*t?", name) else name)


def _script_launcher(launcher: str) -> Reader:
    def read(words: list[str], source: str) -> Launch | None:
        flags, rest = leading_flags(words, source, _SWITCHES[launcher])
        if not rest or (launcher == "python" and "c" in flags):
            return None
        target, module = rest[0], "m" in flags or "module" in flags
        if module and target in _MODULES:
            program, *more = _MODULES[target]
            return _READERS[program]([*more, *rest[1:]], source)
        if target == "-" or (module and target in ("pip", "venv", "envdoctor")):
            return None
        arguments, positional = script_arguments(rest[1:], source)
        return Launch(
            source=source,
            launcher=launcher,
            flags=flags,
            script=f"{target.replace('.', '/')}.py" if module else target,
            dialect=_DIALECTS.get(target.partition(".")[0]) if module else None,
            arguments=arguments,
            positional=tuple(positional),
        )

    return read


def _accelerate(words: list[str], source: str) -> Launch | None:
    return _READERS["accelerate-launch"](words[1:], source) if words[:1] == ["launch"] else None


def _trainer_command(words: list[str], source: str, dialect: str, launcher: str) -> Launch:
    """A trainer that starts its own processes takes its launcher's flags among its own."""
    arguments, positional = script_arguments([word for word in words if word != "--"], source)
    names = ("num_processes", "num_machines", "nproc_per_node", "nnodes", "config_file", "mixed_precision", "gpu_ids")
    flags = {name: arguments.pop(name) for name in names if name in arguments}
    if "nproc_per_node" in flags or "nnodes" in flags:
        launcher = "torchrun"
    return Launch(
        source=source,
        launcher=launcher,
        flags=flags,
        dialect=dialect,
        arguments=arguments,
        positional=tuple(positional),
    )


def _axolotl(words: list[str], source: str) -> Launch | None:
    if words[:1] != ["train"]:
        return None
    launch = _trainer_command(words[1:], source, "axolotl", "accelerate")
    chosen = launch.arguments.get("launcher", Entry(None, source)).value
    return replace(launch, launcher=chosen) if chosen in ("torchrun", "python") else launch


def _llamafactory(words: list[str], source: str) -> Launch | None:
    return _trainer_command(words[1:], source, "llamafactory", "torchrun") if words[:1] == ["train"] else None


def _trl(words: list[str], source: str) -> Launch | None:
    if not words or words[0] not in _TRL_TRAINERS:
        return None
    launch = _trainer_command(words[1:], source, "transformers", "accelerate")
    return replace(launch, arguments=launch.arguments | entries_of({"@framework": "trl", "@trainer": words[0]}, source))


def _tune(words: list[str], source: str) -> Launch | None:
    flags, rest = leading_flags(words[1:], source, _TORCHRUN_SWITCHES)
    if words[:1] != ["run"] or not rest:
        return None
    launch = _trainer_command(rest[1:], source, "torchtune", "torchrun" if flags else "python")
    return replace(launch, flags=flags, arguments=launch.arguments | entries_of({"@recipe": rest[0]}, source))


_READERS: dict[str, Reader] = {
    "python": _script_launcher("python"),
    "torchrun": _script_launcher("torchrun"),
    "deepspeed": _script_launcher("deepspeed"),
    "accelerate-launch": _script_launcher("accelerate"),
    "accelerate": _accelerate,
    "axolotl": _axolotl,
    "llamafactory-cli": _llamafactory,
    "lmf": _llamafactory,
    "trl": _trl,
    "tune": _tune,
}
