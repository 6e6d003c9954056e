"""Takes a wrapper, such as srun, env or uv run, off the command that it starts."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.jobs.launch import slurm
from envdoctor.jobs.launch.env_wrappers import CONTAINER_PROGRAMS, ENVIRONMENT_MANAGERS, RUNS_ELSEWHERE
from envdoctor.jobs.launch.launchers import reader_for
from envdoctor.jobs.launch.start import Wrapper
from envdoctor.jobs.shell.evaluate import ASSIGNMENT, Command
from envdoctor.jobs.shell.words import UNKNOWN
from envdoctor.model.source import COMMAND

SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
SHELL_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm", ".pbs")
SCHEDULERS = (*slurm.PROGRAMS, "qsub")
SUBMITTERS = ("sbatch", "qsub")
MPI_LAUNCHERS = ("mpirun", "mpiexec")

_ENVIRONMENT_WRAPPERS = (*CONTAINER_PROGRAMS, *ENVIRONMENT_MANAGERS, *RUNS_ELSEWHERE)
_MAX_LEADING_WORDS = 500  # of a wrapper's options, before the program


class _OptionSyntax(NamedTuple):
    """Which of a wrapper's options take a value. Where neither list is given, none does."""

    valued: str = ""
    switches: str | None = None  # given instead where most options take one
    operands: int = 0  # words of its own that follow the options


_SLURM = _OptionSyntax(
    switches="--bcast --compress --contiguous -X --disable-status --exact --exclusive -H --hold -I --immediate -K "
    "--kill-on-bad-exit -l --label --nice -Z --no-allocate -k --no-kill -O --overcommit --overlap -s --oversubscribe "
    "-E --preserve-env --propagate --pty -Q --quiet --quit-on-interrupt --reboot --resv-ports --spread-job -u "
    "--unbuffered --use-min-nodes -v --verbose --x11 --get-user-env --no-requeue --requeue --parsable"
)
_UV = _OptionSyntax(
    "--extra --no-extra --group --no-group --only-group --no-editable-package --env-file -w --with --with-editable "
    "--with-requirements --package --python-platform --index --default-index -i --index-url --extra-index-url -f "
    "--find-links --index-strategy --keyring-provider -P --upgrade-package --upgrade-group --resolution --prerelease "
    "--prerelease-package --fork-strategy --exclude-newer --exclude-newer-package --no-sources-package "
    "--reinstall-package --link-mode -C --config-setting --config-settings-package --no-build-isolation-package "
    "--no-build-package --no-binary-package --cache-dir --refresh-package -p --python --python-preference --color "
    "--allow-insecure-host --directory --project --config-file --from"
)
_MPI = _OptionSyntax(switches="--allow-run-as-root --oversubscribe --tag-output --report-bindings -l -v")
_SYNTAX = {
    **dict.fromkeys(("nohup", "setsid", "command", "unbuffer"), _OptionSyntax()),
    **dict.fromkeys(SHELLS, _OptionSyntax("-o +o -O +O --rcfile --init-file")),
    **dict.fromkeys(MPI_LAUNCHERS, _MPI),
    "srun": _SLURM,
    "salloc": _SLURM,
    "sbatch": _OptionSyntax(switches=f"{_SLURM.switches} -W --wait"),
    "qsub": _OptionSyntax(switches="-V -I -h -z -cwd"),
    "env": _OptionSyntax("-u --unset -C --chdir -a --argv0"),
    "exec": _OptionSyntax("-a"),
    "time": _OptionSyntax("-f --format -o --output"),
    "nice": _OptionSyntax("-n --adjustment"),
    "ionice": _OptionSyntax("-c --class -n --classdata"),
    "stdbuf": _OptionSyntax("-i --input -o --output -e --error"),
    "timeout": _OptionSyntax("-s --signal -k --kill-after", operands=1),
    "taskset": _OptionSyntax(operands=1),
    "numactl": _OptionSyntax(switches="-l --localalloc -a --all -b --balancing"),
    "uv": _UV,
    "envdoctor": _OptionSyntax(switches="--no-probes --require-gpu --no-cache"),
}
# Wrappers that pass their own environment on to the job, apart from the variables that their options set.
TRANSPARENT = frozenset(_SYNTAX.keys() - {"qsub"})
# Options whose value may be named like a launcher: `conda run -n deepspeed`.
_NAMING_OPTIONS = ("-n", "--name", "-p", "--prefix", "--python", "--from", "--spec", "--with", "-J", "--job-name", "-e")
_TWO_VALUES = ("-mca", "--mca", "--gmca", "--prtemca", "-genv", "-env")
_FOLDER_OPTIONS = {
    **dict.fromkeys(slurm.PROGRAMS, ("-D", "--chdir")),
    **dict.fromkeys(MPI_LAUNCHERS, ("-wdir", "--wdir", "-wd")),
    "env": ("-C", "--chdir"),
    "uv": ("--directory",),
}
# Programs that may be given the name of a launcher or script, but do not start it.
_UTILITIES = (
    "echo", "printf", "which", "type", "hash", "whereis", "man", "alias", "trap", "wait", "sleep", "kill", "pkill",
    "pgrep", "killall", "ps", "grep", "egrep", "sed", "awk", "cat", "tee", "head", "tail", "wc", "sort", "tr", "cut",
    "ls", "find", "cp", "mv", "rm", "ln", "mkdir", "touch", "chmod", "tar", "unzip", "git", "wget", "curl", "diff",
    "date", "hostname", "ulimit", "umask", "shopt", "nproc", "nvidia-smi", "scontrol", "pip", "pip3", "apt", "apt-get",
    "yum", "source", "module", "ml", "eval", "export", "pytest",
)  # fmt: skip


def is_utility(program: str) -> bool:
    return PurePath(program).name in _UTILITIES


def unwrap(command: Command) -> tuple[Wrapper, Command] | None:
    """Splits a command into its first wrapper and the command that this starts, whose words are empty if unknown."""
    first, *words = command.words
    name = PurePath(first).name
    if ASSIGNMENT.fullmatch(first):
        first, name, words = "env", "env", command.words
    if words[:2] == ["-m", "envdoctor"]:
        first, name, words = "envdoctor", "envdoctor", words[2:]
    if name == "env":
        words = _with_split_string(words)
    if name in _UTILITIES:
        return None
    end = _options_end(name, words) if name in _SYNTAX else _program_index(first, words)
    if end is None:
        return None
    if name == "uv" and words[:1] == ["tool"]:
        first = "uvx"
    wrapper = Wrapper(first, tuple(words[:end]), command.source)
    started = _apply_wrapper(wrapper, command._replace(words=words[end:]))
    return replace(wrapper, variables=command.variables, folder=started.folder), started


class SplitCommand(NamedTuple):
    """A wrapper, and the words of the command that it starts."""

    wrapper: Wrapper
    command: list[str]


def split_wrapper(words: Sequence[str]) -> SplitCommand | None:
    """Does what `unwrap` does, for words that a shell has already expanded."""
    found = unwrap(Command(list(words), COMMAND, {}))
    return SplitCommand(found[0], found[1].words) if found else None


def parse_options(wrapper: Wrapper) -> Iterator[tuple[str, str | None]]:
    """Yields each option of a wrapper with its value. A switch, or any other word, comes with None."""
    rest = list(reversed(wrapper.options))
    while rest:
        word = rest.pop()
        option, equals, value = word.partition("=")
        if word.startswith("--") and equals:
            yield option, value
        elif _takes_value(wrapper.name, word):
            yield word, rest.pop() if rest else ""
        elif re.match(r"-[A-Za-z].", word) and _takes_value(wrapper.name, word[:2]):
            yield word[:2], word[2:].removeprefix("=")
        else:
            yield word, None


def _takes_value(name: str, word: str) -> bool:
    syntax = _SYNTAX.get(name, _OptionSyntax())
    if syntax.switches is None:
        return word in syntax.valued.split() or (name in SHELLS and re.fullmatch(r"-[a-z]+o", word) is not None)
    # MPI's launchers have long options with one dash.
    is_bare_option = re.fullmatch(r"--?[\w-]+" if name in MPI_LAUNCHERS else r"-\w|--[\w-]+", word)
    return bool(is_bare_option) and word not in syntax.switches.split()


def _options_end(name: str, words: Sequence[str]) -> int | None:
    """Returns the index at which the wrapper's own words end. None if this use of it starts nothing."""
    syntax, index = _SYNTAX[name], 0
    operands, needs_verb = syntax.operands, name in ("uv", "envdoctor")
    while index < min(len(words), _MAX_LEADING_WORDS):
        word = words[index]
        if word == "--" and not needs_verb:
            return index + 1 + operands
        if name == "command" and word in ("-v", "-V"):
            return None
        if word.startswith("-") or (name in SHELLS and word.startswith("+")):
            # A switch that the table lacks must not swallow the program.
            surely_takes_value = syntax.switches is None or word in _NAMING_OPTIONS
            if _takes_value(name, word) and (surely_takes_value or not _looks_like_program(words, index + 1)):
                index += 2 if word in _TWO_VALUES else 1
        elif needs_verb:
            if word not in ("run", "tool"):
                return None  # `uv pip install deepspeed`
            needs_verb = word == "tool"
        elif operands:
            operands -= 1
        elif not (name == "env" and ASSIGNMENT.fullmatch(word)) and not _hides_options(name, words, index):
            return index
        index += 1
    return len(words) if index >= len(words) and not needs_verb else None


def _hides_options(name: str, words: Sequence[str], index: int) -> bool:
    """Is this a variable of unknown options, as in `srun $FLAGS python`, and not the program?"""
    if name in SHELLS or not re.fullmatch(r"\$\{\w+\}|\$\(\S*\)", words[index]):
        return False
    following = "".join(words[index + 1 : index + 2])
    return following.startswith(("-", "$")) or (_looks_like_program(words, index + 1) and not following.endswith(".py"))


def _looks_like_program(words: Sequence[str], index: int) -> bool:
    word = words[index] if index < len(words) else ""
    if word.startswith("-") or "=" in word or " " in word:
        return False
    is_wrapper = PurePath(word).name in (*_SYNTAX, *_ENVIRONMENT_WRAPPERS)
    return is_wrapper or bool(reader_for(word)) or word.endswith((".py", *SHELL_SUFFIXES))


def _program_index(program: str, words: Sequence[str]) -> int | None:
    """Returns the index of the first word that looks like a program, for a wrapper whose options are not known."""
    name = PurePath(program).name
    if name in ENVIRONMENT_MANAGERS and "run" not in words[:5]:
        return None  # `conda install deepspeed`
    is_known_wrapper = name in _ENVIRONMENT_WRAPPERS or name.endswith((".sif", ".simg"))
    is_script = bool(reader_for(program)) or program.endswith((".py", *SHELL_SUFFIXES))
    for index, word in enumerate(words[:_MAX_LEADING_WORDS]):
        before = words[index - 1] if index else ""
        # A script is a wrapper only if it is plainly handed a command: `python submit.py --gpus 8 -- torchrun ...`
        if before in _NAMING_OPTIONS or (is_script and before not in ("--", "&&")):
            continue
        is_whole_command = index + 1 < len(words) and not word.endswith(".py")
        if _looks_like_program(words, index) and (is_known_wrapper or is_whole_command):
            while index and ASSIGNMENT.fullmatch(words[index - 1]):
                index -= 1
            return index
        if name in ("ssh", "pdsh") and index == len(words) - 1 and " " in word:
            return index
    return len(words) if is_known_wrapper else None


def _with_split_string(words: list[str]) -> list[str]:
    """Returns env's arguments, with the string after `-S` split into words."""
    for index, word in enumerate(words[:_MAX_LEADING_WORDS]):
        if match := re.fullmatch(r"(?:-v?S|--split-string=?)(.*)", word, re.DOTALL):
            text, rest = match[1], index + 1
            if not text:  # the string is the next word
                text, rest = "".join(words[rest : rest + 1]), rest + 1
            with suppress(ValueError):
                return [*words[:index], *shlex.split(text), *words[rest:]]
            return [UNKNOWN]
        if not word.startswith("-") and words[index - 1] not in _SYNTAX["env"].valued.split():
            break
    return words


def _apply_wrapper(wrapper: Wrapper, command: Command) -> Command:
    """Returns the command with the variables and the folder that its wrapper gives it."""
    name, variables, folder = wrapper.name, dict(command.variables), command.folder
    for option, value in parse_options(wrapper):
        if option in _FOLDER_OPTIONS.get(name, ()) and value:
            folder = posixpath.join(folder, value)
        elif name in slurm.PROGRAMS:
            variables |= slurm.exported_by(option, value or "")
        elif name == "env" and option in ("-", "-i", "--ignore-environment"):
            variables.clear()
        elif name == "env" and option in ("-u", "--unset"):
            variables.pop(value or "", None)
        elif name == "env" or (name in MPI_LAUNCHERS and option == "-x"):
            assignment = ASSIGNMENT.fullmatch(value or option)
            if assignment:
                variables[assignment[1]] = assignment[2]
    return command._replace(variables=variables, folder=folder)
