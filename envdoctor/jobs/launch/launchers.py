"""What each launcher makes of its arguments."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from envdoctor.frameworks import COMMANDS, FRAMEWORKS, transformers
from envdoctor.frameworks.shared.flags import TORCHRUN_SWITCHES, leading_flags, script_arguments
from envdoctor.frameworks.shared.framework import OTHER_LAUNCHER, CommandLine, Framework, FrameworkCommand
from envdoctor.jobs.launch.start import Start
from envdoctor.jobs.shell.words import MORE, is_known
from envdoctor.model.settings import Settings
from envdoctor.model.source import COMMAND, Source

TRAINING_FLAGS = ("learning_rate", "num_train_epochs", "per_device_train_batch_size", "do_train")


class Launch(Struct, frozen=True, kw_only=True):
    start: Start
    launcher: str  # what starts the processes: python, torchrun, accelerate, deepspeed or OTHER_LAUNCHER
    flags: Settings = {}  # the launcher's
    script: str | None = None
    dialect: str | None = None  # the framework in whose dialect the arguments are, where the command alone tells
    arguments: Settings = {}
    positional: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()  # what of the command or its script was not read

    @property
    def source(self) -> Source:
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


Reader = Callable[[CommandLine], Launch | None]

_PYTHON_SWITCHES = "bdiqsuvxBEIOPRS"
_SWITCHES = {
    "python": tuple(_PYTHON_SWITCHES + "m"),
    "torchrun": TORCHRUN_SWITCHES,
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
    **{module: [command.names[0]] for command in COMMANDS.values() for module in command.modules},
}
# The commands of trainers that are not read, and that run the job in the interpreter that they are installed in.
OTHER_TRAINERS = ("xtuner", "litgpt", "autotrain")
_TRAINING_VERB = re.compile(r"(?:pre)?train|finetune\w*|fit|sft|pt|rlhf")
_NO_JOBS = ("pip", "venv", "envdoctor", "pytest", "unittest", "json.tool", "http.server")  # modules


def reader_for(program: str) -> Reader | None:
    name = PurePath(program).name.removesuffix(".exe")
    return _READERS.get("python" if re.fullmatch(r"python[\d.]*t?", name) else name)


def read_launch(start: Start, *, is_python_file: bool) -> Launch | None:
    """The launch that a program with its arguments is, if it is one."""
    line = CommandLine(list(start.arguments), start.source, start.variables)
    if reader := reader_for(start.program):
        launch = reader(line)
    elif is_python_file:
        launch = _READERS["python"](line._replace(words=[start.program, *line.words]))
    elif start.wrappers and start.wrappers[-1].name == "uv" and {"-m", "--module"} & set(start.wrappers[-1].options):
        launch = _READERS["python"](line._replace(words=["-m", start.program, *line.words]))
    else:
        launch = _unknown_program(PurePath(start.program).name, line)
    if launch and not launch.flags.keys().isdisjoint(_CHOOSE_GPUS.get(launch.launcher, ())):
        variables, typed = dict(start.variables), dict(start.typed_variables)
        variables.pop("CUDA_VISIBLE_DEVICES", None)
        typed.pop("CUDA_VISIBLE_DEVICES", None)
        start = replace(start, variables=variables, typed_variables=typed)
    return launch and replace(launch, start=start)


def python_switches(words: Sequence[str]) -> str:
    """The letters of the switches that python is given before its script."""
    flags, _ = leading_flags(_separated(words), COMMAND, _SWITCHES["python"])
    return "".join(flag for flag in flags if flag in _SWITCHES["python"])


def inline_code(start: Start) -> str | None:
    """What `python -c` is given to run."""
    if reader_for(start.program) is not _READERS["python"]:
        return None
    flags, _ = leading_flags(_separated(start.arguments), start.source, _SWITCHES["python"])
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


def _unknown_program(name: str, line: CommandLine) -> Launch | None:
    """A launch through a program that envdoctor has no reader for, if its arguments show that it trains."""
    launch = None if is_known(name) else _READERS["python"](line)  # `$LAUNCHER train.py`
    if launch and (launch.script or "").endswith(".py"):
        gap = f"What starts {launch.script} is decided as {line.source} runs, so its processes were not counted"
        flags = {key: setting for key, setting in launch.flags.items() if key == "m"}
        return replace(launch, launcher=OTHER_LAUNCHER, flags=flags, gaps=(gap,))
    verb = line.words[0] if line.words and _TRAINING_VERB.fullmatch(line.words[0]) else ""
    if not verb and script_arguments(line.words, line.source)[0].keys().isdisjoint(TRAINING_FLAGS):
        return None
    return _unread_launch(f"{name} {verb}".strip(), line.source)


def _unread_launch(command: str, source: Source) -> Launch:
    gap = f"`{command}` is no launcher that envdoctor knows, so the job's settings were not read"
    return Launch(start=Start(source=source), launcher=OTHER_LAUNCHER, positional=(MORE,), gaps=(gap,))


def _read_script_launcher(launcher: str, line: CommandLine) -> Launch | None:
    """Read a launcher that is given its own flags, and then a script or a module with that one's arguments."""
    source = line.source
    words = _separated(line.words) if launcher == "python" else line.words
    flags, rest = leading_flags(words, source, _SWITCHES[launcher])
    if not rest or (launcher == "python" and "c" in flags):
        return None
    target, module = rest[0], "m" in flags or "module" in flags
    if module and target in _MODULES:
        program, *more = _MODULES[target]
        return _READERS[program](line._replace(words=[*more, *rest[1:]]))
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
        dialect=_dialect_of_module(target) if module else None,
        arguments=arguments,
        positional=tuple(positional),
    )


def _dialect_of_module(module: str) -> str | None:
    for framework in FRAMEWORKS:
        if any(f"{module}.".startswith(f"{entry}.") for entry in framework.entry_modules):
            return framework.name
    return None


def _read_accelerate(line: CommandLine) -> Launch | None:
    if line.words[:1] != ["launch"]:
        return None
    return _read_script_launcher("accelerate", line._replace(words=line.words[1:]))


def _read_framework_command(framework: Framework, command: FrameworkCommand, line: CommandLine) -> Launch | None:
    invocation = command.read(line) if line.words and line.words[0] in command.verbs else None
    if invocation is None:
        return None
    if not invocation.understood:
        unread = _unread_launch(f"{command.names[0]} {line.words[0]}", line.source)
        return replace(unread, launcher=invocation.launcher, flags=invocation.flags)
    return Launch(
        start=Start(source=line.source),
        launcher=invocation.launcher,
        flags=invocation.flags,
        dialect=(framework if framework.dialect else transformers.FRAMEWORK).name,
        arguments=invocation.arguments,
        positional=invocation.positional,
    )


_READERS: dict[str, Reader] = {
    "python": partial(_read_script_launcher, "python"),
    "torchrun": partial(_read_script_launcher, "torchrun"),
    "deepspeed": partial(_read_script_launcher, "deepspeed"),
    "accelerate-launch": partial(_read_script_launcher, "accelerate"),
    "accelerate": _read_accelerate,
    **{
        name: partial(_read_framework_command, framework, command)
        for framework in FRAMEWORKS
        for command in framework.commands
        for name in command.names
    },
}
