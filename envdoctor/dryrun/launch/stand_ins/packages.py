"""Stands in for package managers and `module`. A dry run installs nothing, and says what it left out."""

import os
import re
from pathlib import Path

from envdoctor.dryrun.launch.settings import CannotContinue
from envdoctor.dryrun.launch.stand_ins.call import Call
from envdoctor.jobs.launch.env_wrappers import ENVIRONMENT_MANAGERS
from envdoctor.jobs.launch.wrappers import parse_options, split_wrapper

INSTALLERS = ("pip", "pip3", "pipx", *ENVIRONMENT_MANAGERS, "apt", "apt-get", "yum", "dnf")

_CHANGING_VERBS = {
    "install", "uninstall", "sync", "add", "remove", "update", "upgrade", "create", "lock", "download", "wheel", "venv",
    "purge", "clean",
}  # fmt: skip
# The verbs of `module`, and the modules of compilers and CUDA.
_BRINGS_NO_PYTHON = re.compile(
    r"(load|add|purge|list|reset|unload|cuda|cudatoolkit|cudnn|nccl|gcc|gcccore|openmpi|mpich|cmake|git|slurm)\b", re.I
)
_WORDS_WITH_VERB = 2  # as in `conda env create` and `uv pip install`


def installer(call: Call) -> int | None:
    operands = [word for word in call.arguments if not word.startswith("-")][:_WORDS_WITH_VERB]
    verb = next((word for word in operands if word in _CHANGING_VERBS or word == "run"), None)
    if verb == "run" and call.name == "pixi":
        os.environ.update(PIXI_FROZEN="true", PIXI_NO_INSTALL="true")
    if verb is None or (verb == "run" and call.name != "pipx"):
        return None
    if verb == "install" and "pip" in (call.name.rstrip("3"), operands[0]):
        from envdoctor.dryrun.launch.stand_ins.requirements import are_satisfied  # slow to import

        if are_satisfied(call.arguments[call.arguments.index(verb) + 1 :], call.python() or "python"):
            return 0
    return _skip(call, " ".join([call.name, *operands[: operands.index(verb) + 1]]))


def uv(call: Call) -> list[str] | int | None:
    """`uv run` would first install the project's packages. Here it only uses the environment as it is."""
    split = split_wrapper(call.words)
    if call.name == "uvx" or (split and split.wrapper.name == "uvx"):
        return _skip(call, "uvx")
    if not split or not split.command:
        return installer(call)
    options, command = dict(parse_options(split.wrapper)), split.command
    os.chdir(split.wrapper.folder or ".")
    start = Path(options.get("--project") or ".").resolve()
    folders = [start, *start.parents]
    name = os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv")
    found = next((folder / name for folder in folders if (folder / name / "pyvenv.cfg").is_file()), None)
    if found and "--active" not in options:
        os.environ.update(VIRTUAL_ENV=str(found), PATH=f"{found / 'bin'}{os.pathsep}{os.environ['PATH']}")
    if env_file := options.get("--env-file"):
        for variable, value in re.findall(r"(?m)^(?:export )?(\w+)=(.*)", Path(env_file).read_text()):
            os.environ.setdefault(variable, value.strip().strip("\"'"))
    is_script = command[0].endswith(".py")
    has_own_needs = is_script and Path(command[0]).is_file() and b"# /// script" in Path(command[0]).read_bytes()
    adds_packages = any(option.startswith(("--with", "-w")) for option in options)
    has_project = "--no-project" not in options and any((folder / "pyproject.toml").is_file() for folder in folders)
    if has_own_needs or adds_packages or (has_project and "--no-sync" not in options):
        call.settings.change("packages", "uv run uses the environment as it is, and installs nothing")
    python = ["python", "-m"] if "-m" in options or "--module" in options else ["python"] if is_script else []
    return call.routed([*python, *command])


def sudo(call: Call) -> int:
    if set(INSTALLERS).isdisjoint(call.arguments):
        raise CannotContinue("the job uses sudo, and a dry run runs nothing as another user")
    return _skip(call, " ".join(["sudo", *call.arguments[:2]]))


def module(call: Call) -> int | None:
    """A real `module` is a shell function, which outranks this."""
    if call.real_program():
        return None
    call.settings.change("scheduler", f"{call.name} is not available here, and does nothing")
    names = [word for word in call.arguments if not word.startswith("-")]
    if not all(map(_BRINGS_NO_PYTHON.match, names)):
        call.settings.change("packages", "the job's environment modules are not loaded")
    return 0


def _skip(call: Call, command: str) -> int:
    call.settings.change("packages", f"{command} is skipped")
    call.settings.gap(f"The dry run skipped `{command}`, so the real job may have other packages")
    return 0
