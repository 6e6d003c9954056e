"""What, in a launch, gives the job an environment other than the one that envdoctor runs in."""

import re
from collections.abc import Sequence
from pathlib import PurePath

CONTAINER_PROGRAMS = (
    "apptainer", "singularity", "enroot", "docker", "podman", "podman-hpc", "nerdctl", "udocker", "shifter", "sarus",
    "ch-run",
)  # fmt: skip
ENVIRONMENT_MANAGERS = ("poetry", "pdm", "pixi", "conda", "mamba", "micromamba")
# Of srun and sbatch: pyxis's, and Slurm's own for an OCI bundle.
_CONTAINER_OPTION = re.compile(r"(--container(?:-image|-name)?)(?:=.*)?", re.DOTALL)
_ACTIVATING = ("source", ".", "module", "ml", "workon", "spack", "eval", "uenv")


def container_in(words: Sequence[str]) -> str | None:
    """The first word that starts a container."""
    for word in words:
        if option := _CONTAINER_OPTION.fullmatch(word):
            return option[1]
        if (name := PurePath(word).name) in CONTAINER_PROGRAMS:
            return name
    return PurePath(words[0]).name if words and words[0].endswith((".sif", ".simg")) else None


def activation_in(words: Sequence[str]) -> str | None:
    """A script's command that may change which Python the later ones get."""
    if words[0] in _ACTIVATING or (words[0] in ENVIRONMENT_MANAGERS and "activate" in words):
        return " ".join(words[:3])
    return None
