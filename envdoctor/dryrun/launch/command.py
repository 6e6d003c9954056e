"""Prepares the command and the variables of a dry run."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from envdoctor.dryrun.launch.allocation import outside_real_job
from envdoctor.dryrun.launch.router import needs_routing
from envdoctor.dryrun.launch.settings import ROUTER, LaunchSettings
from envdoctor.dryrun.launch.stand_ins import ALWAYS_ON_PATH, STAND_INS
from envdoctor.dryrun.launch.stand_ins.batch import header_words
from envdoctor.jobs.launch.program_files import program_and_arguments, shebang
from envdoctor.jobs.launch.wrappers import SHELL_SUFFIXES, SHELLS
from envdoctor.model.errors import EnvdoctorError
from envdoctor.runtime.shipped import shipped_folder

_MAX_RANKS = 2
_MAX_SHEBANG_LENGTH = 127  # before Linux 5.1
_ROUTER_SOURCE = """\
#!{python} -IS
import sys
sys.path[:] = {path!r}
from envdoctor.dryrun.launch.router import main
main({scratch!r}, sys.argv)
"""


class PreparedCommand(NamedTuple):
    """What to start."""

    words: list[str]
    variables: dict[str, str]


def prepare_command(
    words: Sequence[str], scratch: Path, interpreter: str | None, *, gpus: int = 0, simulate_cuda: bool = False
) -> PreparedCommand:
    """Returns the command with the hook on its path. `interpreter` is the one that was checked, if that is known.

    Raises EnvdoctorError if there is no such command.
    """
    command = _runnable(program_and_arguments(words), interpreter or "python3")
    settings = LaunchSettings(
        scratch=str(scratch),
        interpreter=interpreter or "python3",
        max_ranks=min(gpus or _MAX_RANKS, _MAX_RANKS),
        simulate_cuda=simulate_cuda,
        stand_ins=tuple(name for name in STAND_INS if name != "nvidia-smi" or simulate_cuda),
        fixed={
            "ENVDOCTOR_DRY_RUN": str(scratch),
            "ENVDOCTOR_DRY_RUN_FOLDER": str(Path.cwd()),
            "BASH_ENV": str(scratch / "bash_env.sh"),
            "PYTHONUNBUFFERED": "1",
            "SLURM_CONF": os.devnull,  # so a Slurm client that gets past the stand-ins finds no cluster
        },
        first={"PATH": str(scratch / "bin"), "PYTHONPATH": str(shipped_folder("probes") / "dryrun" / "startup")},
    )
    (scratch / "launch.json").write_bytes(msgspec.json.encode(settings))
    _write_router(settings)
    _write_bash_env(settings)
    variables = settings.with_hook(outside_real_job(os.environ, settings))
    return PreparedCommand([settings.router, *command] if needs_routing(command, settings) else command, variables)


def _runnable(words: list[str], interpreter: str) -> list[str]:
    """Returns the command, with the program that runs its file where it names only a script or a notebook."""
    program, suffix = words[0], Path(words[0]).suffix
    is_file = os.path.isfile(program)  # noqa: PTH113 - never raises
    if Path(program).name in SHELLS and len(words) > 1 and _submitter_of(words[1]) == "sbatch":
        return ["salloc", *_header(words[1]), *words]  # the script expects Slurm's variables
    if is_file and (submitter := _submitter_of(program)):
        return [submitter, *words]
    if is_file and suffix == ".ipynb":
        return words
    if shutil.which(program) or (program in ALWAYS_ON_PATH and program != "nvidia-smi"):
        return words
    if is_file and suffix == ".py":
        return [interpreter, *words]
    if is_file and (shebang(program) or suffix in SHELL_SUFFIXES):
        return [*(shebang(program) or ["bash"]), *words]
    if is_file:
        raise EnvdoctorError(f"{program} is not executable. Put the program that runs it first, such as python or bash")
    if os.path.isdir(program):  # noqa: PTH112 - never raises
        raise EnvdoctorError(f"{program} is a folder. Give the command that starts the job")
    if "/" in program or suffix in (".py", ".ipynb", *SHELL_SUFFIXES):
        raise EnvdoctorError(f"There is no file {program}")
    raise EnvdoctorError(f"There is no command {program!r} on PATH. Activate the job's environment first")


def _script_text(path: str) -> str:
    is_script = shebang(path) or (path.endswith(SHELL_SUFFIXES) and os.access(path, os.R_OK) and Path(path).is_file())
    return Path(path).read_text(errors="replace") if is_script else ""


def _header(path: str) -> list[str]:
    return header_words(_script_text(path), "SBATCH")


def _submitter_of(path: str) -> str | None:
    directive = re.search(r"(?m)^#(SBATCH|PBS|BSUB)[ \t]", _script_text(path))
    return {"SBATCH": "sbatch", "PBS": "qsub", "BSUB": "bsub"}[directive[1]] if directive else None


def _write_router(settings: LaunchSettings) -> None:
    """Writes the router, and a link to it on PATH for each stand-in."""
    scratch, router = Path(settings.scratch), Path(settings.router)
    # A link keeps the #! line short. With -I -S this Python runs without the hook, whatever the job has exported.
    python = scratch / "router-python"
    python.symlink_to(os.path.realpath(getattr(sys, "_base_executable", sys.executable)))
    path = [str(Path(__file__).parents[3]), *(entry for entry in sys.path if Path(entry).is_absolute())]
    source = _ROUTER_SOURCE.format(python=python, path=path, scratch=settings.scratch)
    router.parent.mkdir()
    router.write_text(source)
    router.chmod(0o700)
    # A shell passes over a stand-in that it cannot run, and would find the real sbatch.
    is_short = len(os.fsencode(source.partition("\n")[0])) <= _MAX_SHEBANG_LENGTH
    if not (is_short and os.access(router, os.X_OK)) or re.search(r"[\s:]", settings.scratch):
        raise EnvdoctorError(
            f"A dry run cannot start its stand-ins for the scheduler from {scratch.parent}. "
            "Set TMPDIR to a folder in which programs may run, with a short path that has no space or colon"
        )
    for name in settings.stand_ins:
        if name in ALWAYS_ON_PATH or shutil.which(name):
            (router.parent / name).symlink_to(ROUTER)


def _write_bash_env(settings: LaunchSettings) -> None:
    values = {
        "router": settings.router,
        "bin": settings.first["PATH"],
        "startup": settings.first["PYTHONPATH"],
        "bash_env": settings.fixed["BASH_ENV"],
        "users_bash_env": os.environ.get("BASH_ENV", ""),
        "stand_ins": " ".join(settings.stand_ins),
    }
    head = "".join(f"_envdoctor_{name}={shlex.quote(value)}\n" for name, value in values.items())
    script = head + Path(__file__).with_name("bash_env.sh").read_text()
    Path(settings.fixed["BASH_ENV"]).write_bytes(
        os.fsencode(f"{{\n{script}}} 2>/dev/null\n")
    )  # hides it from `bash -x`
