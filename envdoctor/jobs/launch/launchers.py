"""What each launcher makes of its arguments."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from envdoctor.jobs.configs.settings import entries_of
from envdoctor.jobs.launch.flags import leading_flags, script_arguments
from envdoctor.jobs.launch.start import Start
from envdoctor.jobs.shell.words import MORE, is_known
from envdoctor.model.setup import Entries, Entry

OTHER_LAUNCHER = "other"  # one that envdoctor does not know, or that the script picks as it runs
TRAINING_FLAGS = ("learning_rate", "num_train_epochs", "per_device_train_batch_size", "do_train")


class Launch(Struct, frozen=True, kw_only=True):
    start: Start
    launcher: str  # what starts the processes: python, torchrun, accelerate, deepspeed or OTHER_LAUNCHER
    flags: Entries = {}  # the launcher's
    script: str | None = None
    dialect: str | None = None  # of the arguments, where the command alone tells
    arguments: Entries = {}
    positional: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()  # what of the command or its script was not read

    @property
    def source(self) -> str:
        return self.start.source

    @property
    def folder(self) -> str:
        return self.start.folder

    @property
    def variables(self) -> dict[str, str]:
        return self.start.variables

    @property
    def wrappers(self) -> tuple[str, ...]:
        return tuple(wrapper.name for wrapper in self.start.wrappers)

    @property
    def hides_arguments(self) -> bool:
        """May the script be given flags that cannot be seen?"""
        return any(word.startswith("$") for word in self.positional)


Reader = Callable[[list[str], str], Launch | None]

_PYTHON_SWITCHES = "bdiqsuvxBEIOPRS"
_TORCHRUN_SWITCHES = ("standalone", "m", "module", "no_python", "run_path", "use_env", "virtual_local_rank")
_SWITCHES = {
    "python": tuple(_PYTHON_SWITCHES + "m"),
    "torchrun": _TORCHRUN_SWITCHES,
    "deepspeed": (
        *("module", "no_python", "no_local_rank", "no_ssh", "no_ssh_check", "force_multi", "save_pid"),
        *("elastic_training", "bind_cores_to_rank", "q", "quiet"),
    ),
    "accelerate": (
        *("q", "quiet", "m", "module", "no_python", "debug", "same_network", "enable_cpu_affinity", "downcast_bf16"),
        *("cpu", "multi_gpu", "tpu", "use_deepspeed", "use_fsdp", "use_megatron_lm", "use_parallelism_config", "fp16"),
        *("dynamo_use_fullgraph", "dynamo_use_dynamic", "dynamo_use_regional_compilation"),
        *("tpu_cluster", "no_tpu_cluster", "tpu_use_sudo", "fp8_use_autocast_during_eval"),
    ),
}
# With one of these flags the launcher disregards CUDA_VISIBLE_DEVICES.
_CHOOSE_GPUS = {"deepspeed": ("include", "i", "exclude", "e", "num_gpus", "num_accelerators")}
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
_LLAMAFACTORY_TRAINERS = ("sft", "dpo", "rm")  # the commands of its v1, beside `train`
_SWIFT_COMMANDS = ("swift", "megatron")
# The commands of other trainers, which run the job in the interpreter that they are installed in.
OTHER_TRAINERS = (*_SWIFT_COMMANDS, "xtuner", "litgpt", "autotrain")
_TRAINING_VERB = re.compile(r"(?:pre)?train|finetune\w*|fit|sft|pt|rlhf")
_NO_JOBS = ("pip", "venv", "envdoctor", "pytest", "unittest", "json.tool", "http.server")  # modules


def reader_for(program: str) -> Reader | None:
    name = PurePath(program).name.removesuffix(".exe")
    return _READERS.get("python" if re.fullmatch(r"python[\d.]*t?", name) else name)


def read_launch(start: Start, *, is_python_file: bool) -> Launch | None:
    """The launch that a program with its arguments is, if it is one."""
    words, name = list(start.arguments), PurePath(start.program).name
    if reader := reader_for(start.program):
        launch = reader(words, start.source)
    elif is_python_file:
        launch = _READERS["python"]([start.program, *words], start.source)
    elif start.wrappers and start.wrappers[-1].name == "uv" and {"-m", "--module"} & set(start.wrappers[-1].options):
        launch = _READERS["python"](["-m", start.program, *words], start.source)
    else:
        launch = _unknown_program(name, words, start)
    if launch and not launch.flags.keys().isdisjoint(_CHOOSE_GPUS.get(launch.launcher, ())):
        variables, typed = dict(start.variables), dict(start.typed_variables)
        variables.pop("CUDA_VISIBLE_DEVICES", None)
        typed.pop("CUDA_VISIBLE_DEVICES", None)
        start = replace(start, variables=variables, typed_variables=typed)
    return launch and replace(launch, start=start)


def python_switches(words: Sequence[str]) -> str:
    """The letters of the switches that python is given before its script."""
    flags, _ = leading_flags(_separated(words), "", _SWITCHES["python"])
    return "".join(flag for flag in flags if flag in _SWITCHES["python"])


def inline_code(start: Start) -> str | None:
    """What `python -c` is given to run."""
    if reader_for(start.program) is not _READERS["python"]:
        return None
    flags, _ = leading_flags(_separated(start.arguments), "", _SWITCHES["python"])
    code = flags["c"].value if "c" in flags else None
    return code if isinstance(code, str) else None


def _separated(words: Sequence[str]) -> list[str]:
    """python's words, with switches that are run together, such as `-um`, taken apart."""
    separated: list[str] = []
    for index, word in enumerate(words):
        if not (word.startswith("-") or separated[-1:] in (["-W"], ["-X"])) or separated[-1:] in (["-m"], ["-c"]):
            return [*separated, *words[index:]]
        if cluster := re.fullmatch(rf"-([{_PYTHON_SWITCHES}]*)(?:([mcWX])(.*))?", word, re.DOTALL):
            separated += [f"-{letter}" for letter in cluster[1] + (cluster[2] or "")] or [word]
            separated += [cluster[3]] if cluster[3] else []
        else:
            separated.append(word)
    return separated


def _unknown_program(name: str, words: list[str], start: Start) -> Launch | None:
    """A launch through a program that envdoctor has no reader for, if its arguments show that it trains."""
    launch = None if is_known(name) else _READERS["python"](words, start.source)  # `$LAUNCHER train.py`
    if launch and (launch.script or "").endswith(".py"):
        gap = f"What starts {launch.script} is decided as {start.source} runs, so its processes were not counted"
        flags = {key: entry for key, entry in launch.flags.items() if key == "m"}
        return replace(launch, launcher=OTHER_LAUNCHER, flags=flags, gaps=(gap,))
    verb = words[0] if words and _TRAINING_VERB.fullmatch(words[0]) else ""
    if not verb and script_arguments(words, start.source)[0].keys().isdisjoint(TRAINING_FLAGS):
        return None
    gap = f"`{f'{name} {verb}'.strip()}` is no launcher that envdoctor knows, so the job's settings were not read"
    launch = Launch(start=start, launcher=OTHER_LAUNCHER, positional=(MORE,), gaps=(gap,))
    # ms-swift hands these two variables to torchrun. A config of its own may set them too.
    counts = {key.lower(): start.variables[key] for key in ("NPROC_PER_NODE", "NNODES") if key in start.variables}
    if name in _SWIFT_COMMANDS and counts and not any(word.endswith((".yaml", ".yml", ".json")) for word in words[:2]):
        return replace(launch, launcher="torchrun", flags=entries_of({"nproc_per_node": "1"} | counts, start.source))
    return launch


def _script_launcher(launcher: str) -> Reader:
    def read(words: list[str], source: str) -> Launch | None:
        words = _separated(words) if launcher == "python" else words
        flags, rest = leading_flags(words, source, _SWITCHES[launcher])
        if not rest or (launcher == "python" and "c" in flags):
            return None
        target, module = rest[0], "m" in flags or "module" in flags
        if module and target in _MODULES:
            program, *more = _MODULES[target]
            return _READERS[program]([*more, *rest[1:]], source)
        if target == "-" or (module and target in _NO_JOBS):
            return None
        arguments, positional = script_arguments(rest[1:], source)
        if module and not is_known(target):
            gap = f"The module that {source} starts is decided as it runs, so the job's settings were not read"
            return Launch(start=Start(source=source), launcher=launcher, flags=flags, positional=(MORE,), gaps=(gap,))
        return Launch(
            start=Start(source=source),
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
        start=Start(source=source),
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
    if "use_ray" in launch.arguments:
        return replace(launch, launcher=OTHER_LAUNCHER)
    return replace(launch, launcher=chosen) if chosen in ("torchrun", "python") else launch


def _llamafactory(words: list[str], source: str) -> Launch | None:
    if not words or words[0] not in ("train", *_LLAMAFACTORY_TRAINERS):
        return None
    launch = _trainer_command(words[1:], source, "llamafactory", "torchrun")
    trainer = {} if words[0] == "train" else entries_of({"@trainer": words[0]}, source)
    return replace(launch, arguments=launch.arguments | trainer)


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
