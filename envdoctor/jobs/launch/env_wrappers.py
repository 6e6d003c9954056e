"""Recognises the parts of a launch that give the job an environment other than envdoctor's own."""

import re
from collections.abc import Sequence
from pathlib import PurePath

CONTAINER_PROGRAMS = (
    "apptainer", "singularity", "enroot", "docker", "podman", "podman-hpc", "nerdctl", "udocker", "shifter", "sarus",
    "ch-run",
)  # fmt: skip
ENVIRONMENT_MANAGERS = ("poetry", "pdm", "pixi", "conda", "mamba", "micromamba")
# These make a temporary environment, or run the job on another machine.
RUNS_ELSEWHERE = (
    "uvx", "pipx", "hatch", "pipenv", "rye", "tox", "nox", "nix", "nix-shell", "uenv", "ssh", "pdsh", "kubectl", "sky",
    "modal",
)  # fmt: skip
# Options of srun and sbatch: those of the pyxis plugin, and Slurm's own for an OCI bundle.
_CONTAINER_OPTION = re.compile(r"(--container(?:-image|-name)?)(?:=.*)?", re.DOTALL)
_ACTIVATING = ("source", "module", "ml", "workon", "spack", "eval", "deactivate", "export", "pyenv")
_INSTALLERS = re.compile(r"pip[\d.]*|uv|python[\d.]*|poetry|pdm|pixi|conda|mamba|micromamba")
_CHANGING_VERBS = (
    "activate", "deactivate", "install", "uninstall", "sync", "add", "remove", "update", "venv", "develop",
)  # fmt: skip


def container_in(words: Sequence[str]) -> str | None:
    """Returns the first program, option or image among these words that starts a container."""
    for word in words:
        if option := _CONTAINER_OPTION.fullmatch(word):
            return option[1]
        if (name := PurePath(word).name) in CONTAINER_PROGRAMS:
            return name
    return PurePath(words[0]).name if words and words[0].endswith((".sif", ".simg")) else None


def environment_change_in(words: Sequence[str]) -> str | None:
    """Returns the command's first words, if it may change which Python later commands get, or its packages."""
    name = PurePath(words[0]).name
    if name == "alias" and any(word.startswith("python") for word in words[1:]):
        return "alias python"
    if name in _ACTIVATING:
        length = 2 if name in ("eval", "export") else 3
        return " ".join(words[:length])
    if _INSTALLERS.fullmatch(name) and "run" not in words[:2]:
        for index, word in enumerate(words[:4]):
            if word in _CHANGING_VERBS:
                last = index + 1 if word == "activate" else index  # with the environment's name
                return " ".join(words[: last + 1])
    return None
