"""Finds the launch in a command or a shell script, behind whatever wraps it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

from msgspec.structs import replace

from envdoctor.knowledge.files import read_text
from envdoctor.model.errors import EnvdoctorError, RefusedInputError
from envdoctor.read import slurm
from envdoctor.read.choosers import CONTAINER_PROGRAMS, ENVIRONMENT_MANAGERS, activation_in, container_in
from envdoctor.read.launchers import Launch, reader_for
from envdoctor.read.paths import locate
from envdoctor.read.shell import ASSIGNMENT, Variables, commands

COMMAND = "the launch command"
SHELL_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm", ".pbs")
SCHEDULERS = (*slurm.PROGRAMS, "qsub")

_SHELLS = ("bash", "sh", "zsh", "sbatch", "qsub")
_WRAPPERS = (
    *SCHEDULERS,
    *_SHELLS,
    *("env", "exec", "eval", "time", "timeout", "nohup", "nice", "stdbuf", "numactl", "taskset", "mpirun", "mpiexec"),
    *("uv", *ENVIRONMENT_MANAGERS, *CONTAINER_PROGRAMS, "envdoctor"),
)
_RUN_WITH_A_VERB = ("uv", *ENVIRONMENT_MANAGERS, "envdoctor")
# Wrappers' flags whose value may well be named like a launcher: `conda run -n axolotl`.
_NAMING_FLAGS = ("-n", "--name", "-p", "--prefix", "--python", "--with", "--extra", "--group", "-J", "--job-name", "-e")
_ALLOCATION = re.compile(r"--(?:gres[= ]gpu|gpus-per-node)[=: ](?:[\w.-]+:)?(\d{1,4})(?![\w:])")
_TRAINING = re.compile(r"train|tun(e|ing)|sft|dpo|grpo|lora|run_", re.IGNORECASE)
_MAX_NESTING = 3
_MAX_FOLLOWED = 20
_MAX_LEADING_WORDS = 500  # of wrappers and their options, before the program
_EXPECTED = "python, torchrun, accelerate launch, deepspeed, axolotl train, llamafactory-cli train, trl or tune run"


def read_command(words: Sequence[str]) -> Launch:
    """A single word with spaces in it is a whole command line."""
    launch = _Search().in_command(words)
    if launch is None:
        raise EnvdoctorError(f"no launch was recognised in `{' '.join(words)[:200]}`. Expected {_EXPECTED}.")
    return launch


def other_environment(words: Sequence[str]) -> str | None:
    """What gives a command an environment that cannot be seen from here, whether or not its launch is recognised."""
    search, launch = _Search(), None
    with suppress(EnvdoctorError):
        launch = search.in_command(words)
    if launch is None:
        return container_in(words) or search.chooser
    managers = [each for each in launch.wrappers if each in ENVIRONMENT_MANAGERS]
    # An interpreter that a file names is never started.
    its_own = launch.source != COMMAND and (
        not {"/", "$"}.isdisjoint(launch.program) or "PATH" in launch.variables or "uv" in launch.wrappers
    )
    return launch.container or launch.activation or next(iter(managers), launch.source if its_own else None)


def find_launch(text: str, name: str) -> Launch | None:
    return _Search().in_text(text, name, {}, 0)


def read_shell_script(text: str, name: str) -> Launch:
    if launch := find_launch(text, name):
        return launch
    raise EnvdoctorError(f"{name} is not a job script: no line of it starts {_EXPECTED}")


class _Search:
    def __init__(self) -> None:
        self.followed = 0  # scripts may start one another without end
        self.chooser: str | None = None  # of an environment, on any line that was passed

    def in_command(self, words: Sequence[str]) -> Launch | None:
        if len(words) == 1 and not locate(words[0]):
            return self.in_text(words[0], COMMAND, {}, 0)
        return self.in_words(list(words), COMMAND, {}, 0)

    def in_text(self, text: str, source: str, variables: Variables, depth: int) -> Launch | None:
        best: Launch | None = None
        folder, activation = "", None
        variables = slurm.exported_by_header(text) | variables  # sbatch's own flags outrank the header
        for words in commands(text, source, variables):
            if words[0] == "cd" and len(words) == 2 and "$" not in words[1]:
                folder = os.path.join(folder, words[1])  # noqa: PTH118 - a PurePath parses all of it again
            elif launch := self.in_words(words, source, variables, depth):
                # Around the training there is often a download, a merge or an evaluation.
                if best is None or _likeness_to_training(launch) > _likeness_to_training(best):
                    where = str(PurePath(folder, launch.folder))
                    best = replace(launch, folder=where, activation=launch.activation or activation)
            else:
                activation = activation or activation_in(words)
                self.chooser = self.chooser or activation
        directives = " ".join(re.findall(r"(?m)^#(?:SBATCH|PBS) [^#\n]*", text))
        if container := container_in([word for word in directives.split() if word.startswith("--")]):
            self.chooser, best = container, best and replace(best, container=container)
        return _wrapped(best, ["sbatch"], directives) if best and directives else best

    def in_words(self, words: list[str], source: str, variables: Variables, depth: int) -> Launch | None:
        wrappers: list[str] = []
        self.chooser = self.chooser or container_in(words)
        for index, word in enumerate(words[:_MAX_LEADING_WORDS]):
            name = PurePath(word).name
            if wrappers and words[index - 1] in _NAMING_FLAGS:
                continue
            if wrappers and wrappers[-1] in slurm.PROGRAMS:
                variables = variables | slurm.exported_by(word, "".join(words[index + 1 : index + 2]))
            if assignment := ASSIGNMENT.fullmatch(word):
                variables = variables | {assignment[1]: assignment[3]}
            elif name in _WRAPPERS:
                self.chooser = self.chooser or (name if name in ENVIRONMENT_MANAGERS else None)
                if name in _RUN_WITH_A_VERB and "run" not in words[index + 1 : index + 6]:
                    return None  # `uv pip install deepspeed`
                wrappers.append(name)
            elif launch := self._starting_at(words, index, wrappers, source, variables, depth):
                launch = _wrapped(launch, wrappers, " ".join(words[:index]))
                return replace(launch, container=launch.container or container_in(words[:index]))
            elif reader_for(word) or not (wrappers or word.startswith("$")):
                return None
        return None

    def _starting_at(
        self, words: list[str], index: int, wrappers: list[str], source: str, variables: Variables, depth: int
    ) -> Launch | None:
        word = words[index]
        shell = bool(wrappers) and wrappers[-1] in _SHELLS
        if reader := reader_for(word):
            launch = reader(words[index + 1 :], source)
            return launch and replace(launch, program=word, variables=dict(variables))
        if word.endswith(".py") and " " not in word and (python := reader_for("python")):
            launch = python(words[index:], source)
            return launch and replace(launch, variables=dict(variables))
        if depth >= _MAX_NESTING or self.followed >= _MAX_FOLLOWED:
            return None
        if wrappers and " " in word and (shell or wrappers[-1] == "eval") and not locate(word):
            self.followed += 1
            return self.in_text(word.removeprefix("--wrap="), source, dict(variables), depth + 1)
        if (word.endswith(SHELL_SUFFIXES) or shell) and not word.startswith("-"):
            if path := locate(word, beside=source):
                self.followed += 1
                given = {str(number): each for number, each in enumerate(words[index + 1 :], 1)}
                inherited = variables | given | {"@": " ".join(words[index + 1 :])}
                return self.in_text(read_text(path), path, inherited, depth + 1)
            if source == COMMAND and word.endswith(SHELL_SUFFIXES):
                raise RefusedInputError(f"cannot read {word}: there is no such file")
        return None


def _wrapped(launch: Launch, wrappers: list[str], their_flags: str) -> Launch:
    gpus = None if set(wrappers).isdisjoint(SCHEDULERS) else _ALLOCATION.search(their_flags)
    allocated = int(gpus[1]) if gpus else launch.gpus_allocated
    return replace(launch, wrappers=(*launch.wrappers, *wrappers), gpus_allocated=allocated)


def _likeness_to_training(launch: Launch) -> tuple[bool, bool, int]:
    named = bool(launch.dialect or _TRAINING.search(PurePath(launch.script or "").name))
    return named, launch.launcher != "python", len(launch.arguments)
