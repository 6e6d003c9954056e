"""Tells shell scripts, Python scripts and installed commands apart, by their names and `#!` lines."""

import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from envdoctor.jobs.launch.launchers import reader_for
from envdoctor.jobs.launch.wrappers import SHELL_SUFFIXES, SHELLS
from envdoctor.jobs.paths import locate
from envdoctor.jobs.shell.evaluate import ASSIGNMENT, Command


def program_and_arguments(words: Sequence[str]) -> list[str]:
    """Returns the command that a shell would run for these words. A single word with spaces is a whole command line."""
    if len(words) == 1 and " " in words[0] and not shutil.which(words[0]) and not os.path.isfile(words[0]):  # noqa: PTH113
        return ["/bin/sh", "-c", words[0]]
    return ["env", *words] if ASSIGNMENT.fullmatch(words[0]) else list(words)


def shebang(path: str) -> list[str]:
    """Returns the interpreter in a file's `#!` line, and its one argument. Empty if there is no such line."""
    if not os.path.isfile(path):  # noqa: PTH113 - never raises
        return []
    try:
        with Path(path).open("rb") as file:
            head = os.fsdecode(file.read(4096))
    except OSError:
        return []
    first, second, *_ = *head.split("\n"), ""
    # Installers write a line of sh where the path is too long for the kernel, has spaces, or is to be relocatable.
    if first == "#!/bin/sh" and (exec_line := re.fullmatch(r"""'''exec' (.+) "\$0" "\$@"\s*""", second)):
        folder = shlex.quote(posixpath.dirname(os.path.realpath(path)))
        with suppress(ValueError):
            return shlex.split(re.sub(r'"\$\(dirname .*\)"', lambda _: folder, exec_line[1]))
    return first[2:].strip().split(maxsplit=1) if first.startswith("#!") else []


def _interpreter_words(command: Command) -> list[str]:
    """Returns the names in the `#!` line of a program that is given by its path."""
    path = locate(command.words[0], folder=command.folder) if "/" in command.words[0] else None
    return [PurePath(word).name for word in " ".join(shebang(path)).split()] if path else []


def is_shell_script(command: Command) -> bool:
    if command.words[0].endswith(SHELL_SUFFIXES):
        return True
    return not reader_for(command.words[0]) and not set(SHELLS).isdisjoint(_interpreter_words(command))


def is_python_file(command: Command) -> bool:
    """Is the program one of the user's own Python scripts, and not an installed command?"""
    if command.words[0].endswith(".py"):
        return True
    installed = PurePath(command.words[0]).parent.name in ("bin", "shims")
    return not installed and any(word.startswith("python") for word in _interpreter_words(command))
