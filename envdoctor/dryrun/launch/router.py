"""Starts a command of the job that needs a stand-in, or that would otherwise run Python without the hook.

It is a program of its own inside the job. Each stand-in on PATH is a link to it, and bash_env.sh and the hook's patch
of subprocess hand it other commands.
"""

import errno
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import msgspec

from envdoctor.dryrun.launch.settings import ROUTER, CannotContinue, LaunchSettings
from envdoctor.dryrun.launch.stand_ins import STAND_INS
from envdoctor.dryrun.launch.stand_ins.call import MODULES_PYTHON, Call
from envdoctor.dryrun.launch.stand_ins.jupyter import notebook_command, runs_notebook
from envdoctor.jobs.launch.program_files import shebang
from envdoctor.jobs.launch.wrappers import SHELLS, TRANSPARENT, split_wrapper

_PYTHON = re.compile(r"python[\d.]*t?")
_JUPYTERS_MODULES = ("jupyter", "nbconvert", "papermill")
# An sh script with one of these is run by bash, since only bash reads bash_env.sh.
_MAY_LOSE_HOOK = re.compile(
    r"PATH\b|activate|\benv\s|python\S* -([a-z]*[IES]|m envdoctor)|/(sbatch|srun|qsub|bsub|ssh)\b|\.(sh|ipynb)\b"
)
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126


def needs_routing(words: Sequence[str], settings: LaunchSettings) -> bool:
    """Whether a command must go through the router. Most need not, which saves its start-up."""
    is_stood_in_for = Path(words[0]).name in settings.stand_ins or words[0].endswith(".ipynb")
    return is_stood_in_for or _keeping_hook(list(words), settings) != list(words) or words[0].endswith(".sh")


def main(scratch: str, argv: list[str]) -> NoReturn:
    settings = msgspec.json.decode(Path(scratch, "launch.json").read_bytes(), type=LaunchSettings)
    os.environ.update(settings.with_hook(os.environ))
    called_as = Path(argv[0]).name
    words = argv[1:] if called_as == ROUTER else [called_as, *argv[1:]]
    try:
        result = _route(Call(words, settings)) if words else 0
    except CannotContinue as reason:
        settings.emit("stopped", reason=str(reason))
        result = 1
    except Exception as error:
        settings.emit("stopped", reason=f"envdoctor could not stand in for {words[0]} ({error!r})")
        result = 1
    sys.exit(result if isinstance(result, int) else _execute(result))


def _route(call: Call) -> list[str] | int:
    """Returns the command that takes this process's place, or an exit status."""
    if call.words[0].endswith(".ipynb"):
        return notebook_command(call, call.words[0])
    if call.name not in call.settings.stand_ins:
        return _keeping_hook(call.words, call.settings)
    result = STAND_INS[call.name](call)
    if result is not None:
        return result
    if real := call.real_program():
        return [real, *call.arguments]
    return call.refuse("command not found", _NOT_FOUND)


def _keeping_hook(words: list[str], settings: LaunchSettings) -> list[str]:
    name = Path(words[0]).name
    if _PYTHON.fullmatch(name):
        return _python(words, settings)
    if name in SHELLS:
        return _shell(words, settings)
    if name in TRANSPARENT and (split := split_wrapper(words)) and split.command:
        return [words[0], *split.wrapper.options, settings.router, *split.command]
    if "/" in words[0] and os.access(words[0], os.X_OK) and (interpreter := shebang(words[0])):
        explicit = [*interpreter, *words]
        routed = _keeping_hook(explicit, settings)
        return words if routed == explicit else routed
    return words


def _python(words: list[str], settings: LaunchSettings) -> list[str]:
    """Drops the switches with which Python would not import sitecustomize from PYTHONPATH."""
    switches, rest, dropped = [], words[1:], ""
    while rest and (group := re.fullmatch(r"-([A-VYZabd-ln-z]*)([cmWX].*)?", rest[0], re.DOTALL)) and rest[0] != "-":
        letters, valued = group[1], group[2] or ""
        dropped += "".join(re.findall("[IES]", letters))
        if kept := re.sub("[ES]", "", letters).replace("I", "s"):
            switches.append(f"-{kept}")
        rest = [f"-{valued}", *rest[1:]] if valued else rest[1:]
        if valued[:1] in ("c", "m"):
            break
        length = 2 if valued in ("W", "X") else int(bool(valued))
        switches, rest = [*switches, *rest[:length]], rest[length:]
    module = "".join(rest[1:2]) if rest[:1] == ["-m"] else ""
    if module == "envdoctor" or (module in _JUPYTERS_MODULES and runs_notebook(rest[1:])):
        return ["env", f"{MODULES_PYTHON}={words[0]}", settings.router, *rest[1:]]
    if not dropped:
        return words
    # The job's own PYTHONPATH and PYTHONHOME are still ignored.
    only_the_hook = ["env", "-u", "PYTHONHOME", f"PYTHONPATH={settings.first['PYTHONPATH']}"]
    return [*(only_the_hook if dropped.strip("S") else []), words[0], *switches, *rest]


def _shell(words: list[str], settings: LaunchSettings) -> list[str]:
    """Sees to it that a shell which changes its search paths reads bash_env.sh."""
    split, name = split_wrapper(words), Path(words[0]).name
    if not split or not split.command:
        return words
    options, command = list(split.wrapper.options), split.command
    letters = "".join(option[1:] for option in options if re.fullmatch(r"-[a-zA-Z]+", option))
    if name in ("sh", "dash"):
        is_file = "c" not in letters and os.access(command[0], os.R_OK) and Path(command[0]).is_file()
        text = Path(command[0]).read_text(errors="replace") if is_file else command[0]
        if _MAY_LOSE_HOOK.search(text) and Call(["bash"], settings).real_program():
            return _shell(["bash", *words[1:]], settings)
    elif name == "bash" and ("l" in letters or "i" in letters or "--login" in options):
        # A profile may set BASH_ENV, as Lmod's does, and an interactive shell does not read it.
        start = f". {settings.fixed['BASH_ENV']}\n"
        if "c" in letters:
            return [words[0], *options, start + command[0], *command[1:]]
        script = command[0] if "/" in command[0] else f"./{command[0]}"
        return [words[0], *options, "-c", f'{start}. "$0" "$@"', script, *command[1:]]
    return words


def _execute(words: list[str]) -> int:
    """Replaces this process. Returns a shell's exit status if that fails."""
    sys.stdout.flush()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script with no #! line
            return _execute(["bash", *words])
        is_missing = error.errno == errno.ENOENT
        problem = "command not found" if is_missing and "/" not in words[0] else error.strerror
        print(f"sh: {words[0]}: {problem}", file=sys.stderr)
        return _NOT_FOUND if is_missing else _NOT_EXECUTABLE
