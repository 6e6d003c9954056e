"""What, in a launch, gives the job an environment other than the one that envdoctor runs in."""

import re
from collections.abc import Sequence
from pathlib import PurePath

CONTAINER_PROGRAMS = (
    "apptainer", "singularity", "enroot", "docker", "podman", "podman-hpc", "nerdctl", "udocker", "shifter", "sarus",
    "ch-run",
)  # fmt: skip
ENVIRONMENT_MANAGERS = ("poetry", "pdm", "pixi", "conda", "mamba", "micromamba")
# These make an environment for the occasion, or run the job on another machine.
RUNS_ELSEWHERE = (
    "uvx", "pipx", "hatch", "pipenv", "rye", "tox", "nox", "nix", "nix-shell", "uenv", "ssh", "pdsh", "kubectl", "sky",
    "modal",
)  # fmt: skip
# Of srun and sbatch: pyxis's, and Slurm's own for an OCI bundle.
_CONTAINER_OPTION = re.compile(r"(--container(?:-image|-name)?)(?:=.*)?", re.DOTALL)
_ACTIVATING = ("source", "module", "ml", "workon", "spack", "eval", "deactivate", "export", "pyenv")
_INSTALLERS = re.compile(r"pip[\d.]*|uv|python[\d.]*|poetry|pdm|pixi|conda|mamba|micromamba")
_CHANGING_VERBS = (
    "activate",
    "deactivate",
    "install",
    "uninstall",
    "sync",
    "add",
    "remove",
    "update",
    "venv",
    "develop",
)


def container_in(words: Sequence[str]) -> str | None:
    """The first word that starts a container."""
    for word in words:
        if option := _CONTAINER_OPTION.fullmatch(word):
            return option[1]
        if (name := PurePath(word).name) in CONTAINER_PROGRAMS:
            return name
    return PurePath(words[0]).name if words and words[0].endswith((".sif", ".simg")) else None


def preparation_in(words: Sequence[str]) -> str | None:
    """The start of a command that may change which Python later commands get, or what is installed in it."""
    name = PurePath(words[0]).name
    if name == "alias" and any(word.startswith("python") for word in words[1:]):
        return "alias python"
    if name in _ACTIVATING:
        return " ".join(words[: 2 if name in ("eval", "export") else 3])
    if _INSTALLERS.fullmatch(name) and "run" not in words[:2]:
        for index, word in enumerate(words[:4]):
            if word in _CHANGING_VERBS:
                return " ".join(words[: index + (2 if word == "activate" else 1)])
    return None
