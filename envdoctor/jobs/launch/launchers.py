"""Reads the arguments of python, torchrun, accelerate, deepspeed and the frameworks' commands into a `Launch`."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from envdoctor.frameworks import COMMANDS, FRAMEWORKS, transformers
from envdoctor.frameworks.shared.flags import TORCHRUN_SWITCHES, leading_flags, script_arguments
from envdoctor.frameworks.shared.framework import OTHER_LAUNCHER, CommandLine, Framework, FrameworkCommand
from envdoctor.jobs.launch.start import ProgramStart
from envdoctor.jobs.shell.words import MORE, is_known
from envdoctor.model.settings import Settings
from envdoctor.model.source import COMMAND, Source

TRAINING_FLAGS = ("learning_rate", "num_train_epochs", "per_device_train_batch_size", "do_train")
_MODULE_FLAGS = ("m", "module")  # python has -m, deepspeed has --module, and torchrun and accelerate have both


class Launch(Struct, frozen=True, kw_only=True):
    """A command that starts a job: its launcher, its script, and the flags of both."""

    start: ProgramStart
    launcher: str  # what starts the processes: python, torchrun, accelerate, deepspeed or OTHER_LAUNCHER
    flags: Settings = {}  # the launcher's
    script: str | None = None  # for a module `a.b`, this is a/b.py
    dialect: str | None = None  # the framework in whose dialect the arguments are, if the command alone shows it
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
    def runs_module(self) -> bool:
        """Is the launcher given a module to import, with `-m` or `--module`, in place of a script's path?"""
        return bool(module_flags(self.flags))

    @property
    def hides_arguments(self) -> bool:
        """May the script be given flags that cannot be seen?"""
        return any(word.startswith("$") for word in self.positional)


LaunchReader = Callable[[CommandLine], Launch | None]

_PYTHON_SWITCHES = "bdiqsuvxBEIOPRS"
# Each launcher's flags that take no value.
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
_GPU_SELECTING_FLAGS = {"deepspeed": ("include", "i", "exclude", "e", "num_gpus", "num_accelerators")}
# Modules that stand for a command.
_COMMAND_MODULES = {
    "torch.distributed.run": ["torchrun"],
    "torch.distributed.launch": ["torchrun"],
    "accelerate.commands.launch": ["accelerate", "launch"],
    "accelerate.commands.accelerate_cli": ["accelerate"],
    "deepspeed.launcher.runner": ["deepspeed"],
    **{module: [command.names[0]] for command in COMMANDS.values() for module in command.modules},
}
# Trainers whose arguments envdoctor cannot read. Each runs the job in the interpreter that it is installed in.
OTHER_TRAINERS = ("xtuner", "litgpt", "autotrain")
_TRAINING_VERB = re.compile(r"(?:pre)?train|finetune\w*|fit|sft|pt|rlhf")
_UTILITY_MODULES = ("pip", "venv", "envdoctor", "pytest", "unittest", "json.tool", "http.server")


def module_flags(flags: Settings) -> Settings:
    """Returns those of a launcher's flags that make it run a module."""
    return {key: setting for key, setting in flags.items() if key in _MODULE_FLAGS}


def reader_for(program: str) -> LaunchReader | None:
    """Returns the function that reads this program's arguments, if it is a known launcher."""
    name = PurePath(program).name.removesuffix(".exe")
    return _READERS.get("python" if re.fullmatch(r"python[\d.]*t?", name) else name)


def read_launch(start: ProgramStart, *, is_python_file: bool) -> Launch | None:
    """Returns the launch that this program and its arguments make, or None if they start no job."""
    line = CommandLine(list(start.arguments), start.source, start.variables)
    if reader := reader_for(start.program):
        launch = reader(line)
    elif is_python_file:
        launch = _READERS["python"](line._replace(words=[start.program, *line.words]))
    elif start.is_uv_module:
        launch = _READERS["python"](line._replace(words=["-m", start.program, *line.words]))
    else:
        launch = _read_unknown_program(PurePath(start.program).name, line)
    if launch and not launch.flags.keys().isdisjoint(_GPU_SELECTING_FLAGS.get(launch.launcher, ())):
        variables, typed = dict(start.variables), dict(start.typed_variables)
        variables.pop("CUDA_VISIBLE_DEVICES", None)
        typed.pop("CUDA_VISIBLE_DEVICES", None)
        start = replace(start, variables=variables, typed_variables=typed)
    return launch and replace(launch, start=start)


def python_switches(words: Sequence[str]) -> str:
    """Returns the letters of the switches that python is given before its script."""
    flags, _ = leading_flags(_split_python_switches(words), COMMAND, _SWITCHES["python"])
    return "".join(flag for flag in flags if flag in _SWITCHES["python"])


def inline_code(start: ProgramStart) -> str | None:
    """Returns the code after `python -c`, if there is any."""
    if reader_for(start.program) is not _READERS["python"]:
        return None
    flags, _ = leading_flags(_split_python_switches(start.arguments), start.source, _SWITCHES["python"])
    code = flags["c"].value if "c" in flags else None
    return code if isinstance(code, str) else None


def _split_python_switches(words: Sequence[str]) -> list[str]:
    """Returns python's arguments, with combined switches such as `-um` taken apart."""
    separated: list[str] = []
    for index, word in enumerate(words):
        previous = separated[-1] if separated else ""
        is_option = word.startswith("-") or previous in ("-W", "-X")
        if not is_option or previous in ("-m", "-c"):  # python's own arguments end here
            return [*separated, *words[index:]]
        if combined := re.fullmatch(rf"-([{_PYTHON_SWITCHES}]*)(?:([mcWX])(.*))?", word, re.DOTALL):
            switches, option, value = combined.groups("")
            separated += [f"-{letter}" for letter in switches + option] or [word]
            if value:
                separated.append(value)
        else:
            separated.append(word)
    return separated


def _read_unknown_program(name: str, line: CommandLine) -> Launch | None:
    """Returns a launch through a program that has no reader, if its arguments show that it trains."""
    launch = None if is_known(name) else _READERS["python"](line)  # `$LAUNCHER train.py`
    if launch and (launch.script or "").endswith(".py"):
        gap = (
            f"In {line.source}, the launcher of {launch.script} is chosen at run time, "
            "so the job's processes were not counted"
        )
        return replace(launch, launcher=OTHER_LAUNCHER, flags=module_flags(launch.flags), gaps=(gap,))
    verb = line.words[0] if line.words and _TRAINING_VERB.fullmatch(line.words[0]) else ""
    if not verb and script_arguments(line.words, line.source)[0].keys().isdisjoint(TRAINING_FLAGS):
        return None
    return _unread_launch(f"{name} {verb}".strip(), line.source)


def _unread_launch(command: str, source: Source) -> Launch:
    gap = f"`{command}` is not a launcher that envdoctor knows, so the job's settings were not read"
    return Launch(start=ProgramStart(source=source), launcher=OTHER_LAUNCHER, positional=(MORE,), gaps=(gap,))


def _read_script_launcher(launcher: str, line: CommandLine) -> Launch | None:
    """Reads a launcher's own flags, and then the script or module with its arguments."""
    source = line.source
    words = _split_python_switches(line.words) if launcher == "python" else line.words
    flags, rest = leading_flags(words, source, _SWITCHES[launcher])
    if not rest or (launcher == "python" and "c" in flags):
        return None
    target, is_module = rest[0], bool(module_flags(flags))
    if is_module and target in _COMMAND_MODULES:
        program, *more = _COMMAND_MODULES[target]
        return _READERS[program](line._replace(words=[*more, *rest[1:]]))
    if target == "-" or (is_module and target in _UTILITY_MODULES):
        return None
    arguments, positional = script_arguments(rest[1:], source)
    if is_module and not is_known(target):
        gap = f"In {source}, the module to run is chosen at run time, so the job's settings were not read"
        return Launch(
            start=ProgramStart(source=source), launcher=launcher, flags=flags, positional=(MORE,), gaps=(gap,)
        )
    return Launch(
        start=ProgramStart(source=source),
        launcher=launcher,
        flags=flags,
        script=f"{target.replace('.', '/')}.py" if is_module else target,
        dialect=_module_dialect(target) if is_module else None,
        arguments=arguments,
        positional=tuple(positional),
    )


def _module_dialect(module: str) -> str | None:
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
        start=ProgramStart(source=line.source),
        launcher=invocation.launcher,
        flags=invocation.flags,
        dialect=(framework if framework.dialect else transformers.FRAMEWORK).name,
        arguments=invocation.arguments,
        positional=invocation.positional,
    )


_READERS: dict[str, LaunchReader] = {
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
