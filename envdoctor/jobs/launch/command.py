"""Finds the launch in a command or a shell script, behind whatever wraps it."""

import os
import posixpath
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.frameworks import COMMANDS
from envdoctor.jobs.launch import slurm
from envdoctor.jobs.launch.choice import Candidate, choose_launch
from envdoctor.jobs.launch.env_wrappers import preparation_in
from envdoctor.jobs.launch.launchers import Launch, inline_code, read_launch, reader_for
from envdoctor.jobs.launch.start import Start, Wrapper
from envdoctor.jobs.launch.wrappers import (
    SHELL_SUFFIXES,
    SHELLS,
    SUBMITTERS,
    TRANSPARENT,
    is_utility,
    options_of,
    unwrap,
)
from envdoctor.jobs.paths import locate
from envdoctor.jobs.shell.evaluate import Command, Variables, read_shell
from envdoctor.jobs.shell.words import UNKNOWN, is_known
from envdoctor.model.errors import EnvdoctorError, RefusedInputError
from envdoctor.model.source import COMMAND, Source
from envdoctor.runtime.files import read_text

SCHEDULERS = (*slurm.PROGRAMS, "qsub")

_MAX_NESTING = 5
_MAX_FOLLOWED = 20
_MAX_WRAPPERS = 20
_MAX_PREPARATIONS = 20
_MAX_COMMANDS = 5000
_LAUNCHERS = ("python", "torchrun", "accelerate launch", "deepspeed")


def read_command(words: Sequence[str], *, here: bool) -> Launch | str:
    """The launch in a command line, or the code after `python -c`. `here`: it gets envdoctor's own variables."""
    search = _Search(here)
    search.in_command_line(words)
    if launch := search.launch():
        return launch
    start = search.start()
    if start.source.kind == "command" and (code := inline_code(start)):
        return code
    program = PurePath(start.program).name
    what = f"`{program}` is no launcher that envdoctor knows" if program and not reader_for(program) else ""
    raise EnvdoctorError(search.problem() or what or "no launch was recognised in the command")


def command_start(words: Sequence[str]) -> Start:
    """How a command line on this machine starts its program, whether or not that is a known launch."""
    search = _Search(here=True)
    search.in_command_line(words)
    launch = search.launch()
    return launch.start if launch else search.start()


def find_launch(text: str, name: str, *, here: bool) -> Launch | None:
    """The launch in text that may be no shell script at all. Raises if one may lie behind what is not understood."""
    search = _Search(here).in_script(text, name)
    launch, problem = search.launch(), search.problem()
    if not launch and problem and any(map(reader_for, text.split())):
        raise EnvdoctorError(problem)
    return launch


def read_shell_script(text: str, name: str, *, here: bool) -> Launch:
    search = _Search(here).in_script(text, name)
    if launch := search.launch():
        return launch
    *others, last = dict.fromkeys((*_LAUNCHERS, *(command.usage for command in COMMANDS.values())))
    raise EnvdoctorError(
        search.problem() or f"as {name} is written, no line of it starts {', '.join(others)} or {last}"
    )


def shebang(path: str) -> list[str]:
    """The interpreter in a file's `#!` line, and its one argument. Empty if it has no such line."""
    if not os.path.isfile(path):  # noqa: PTH113 - never raises
        return []
    try:
        with Path(path).open("rb") as file:
            head = os.fsdecode(file.read(4096))
    except OSError:
        return []
    first, second, *_ = *head.split("\n"), ""
    # Installers write a line of sh where the path is too long for the kernel, has spaces, or is to be relocatable.
    if first == "#!/bin/sh" and (hop := re.fullmatch(r"""'''exec' (.+) "\$0" "\$@"\s*""", second)):
        folder = shlex.quote(posixpath.dirname(os.path.realpath(path)))
        with suppress(ValueError):
            return shlex.split(re.sub(r'"\$\(dirname .*\)"', lambda _: folder, hop[1]))
    return first[2:].strip().split(maxsplit=1) if first.startswith("#!") else []


class _Context(NamedTuple):
    """What led to a command."""

    wrappers: tuple[Wrapper, ...] = ()
    typed_variables: Variables | None = None  # None while it is still the command line that is being read
    preparations: tuple[str, ...] = ()
    depth: int = 0

    def after(self, preparation: str) -> "_Context":
        return self._replace(preparations=tuple(dict.fromkeys((*self.preparations, preparation)))[-_MAX_PREPARATIONS:])


class _Search:
    def __init__(self, here: bool) -> None:
        self._variables = dict(os.environ) if here else {}
        # A scheduler replaces it, and which GPUs it leaves visible here is read from the machine.
        if self._variables.get("CUDA_VISIBLE_DEVICES"):
            self._variables["CUDA_VISIBLE_DEVICES"] = "${CUDA_VISIBLE_DEVICES}"
        self._candidates: list[Candidate] = []
        self._others: list[Start] = []  # of programs that are no launch
        self._problems: list[str] = []
        self._followed = self._seen = 0  # scripts may start one another without end

    def launch(self) -> Launch | None:
        launch = choose_launch(self._candidates)
        return launch and replace(launch, gaps=(*launch.gaps, *dict.fromkeys(self._problems)))

    def problem(self) -> str | None:
        return next(iter(self._problems), None)

    def start(self) -> Start:
        """Where no launch was recognised: the one program that is started, if there is just one."""
        if len(self._others) == 1 and not self._problems:
            return self._others[0]
        wrappers = tuple(wrapper for start in self._others for wrapper in start.wrappers)
        return Start(source=COMMAND, variables=self._variables, typed_variables=self._variables, wrappers=wrappers)

    def in_command_line(self, words: Sequence[str]) -> None:
        """A single word with spaces in it is a whole command line."""
        command = Command(list(words), COMMAND, self._variables)
        if len(words) == 1 and len(words[0].split()) > 1 and not locate(words[0]):
            self._in_text(words[0], command, None, _Context())
        else:
            self._in_command(command, _Context())

    def in_script(self, text: str, name: str) -> "_Search":
        self._in_text(
            text, Command([], Source("file", name), self._variables), None, _Context(typed_variables=self._variables)
        )
        return self

    def _in_text(self, text: str, start: Command, arguments: Sequence[str] | None, context: _Context) -> None:
        self._followed += 1
        if context.depth > _MAX_NESTING or self._followed > _MAX_FOLLOWED:
            self._problems.append("the job's scripts start more scripts than envdoctor follows")
            return
        start, context = _with_header(text, start, context)
        if re.match(r"#!.*sh +(-\w*[li]|--login)", text):
            context = context.after(text.partition("\n")[0])
        script = read_shell(text, start, arguments)
        if script.problem:
            self._problems.append(script.problem)
        context = context._replace(depth=context.depth + 1)
        for command in script.commands:
            if preparation := preparation_in(command.words):
                context = context.after(preparation)
            elif self._seen < _MAX_COMMANDS:
                self._seen += 1
                self._in_command(command, context)
            else:
                self._problems.append(f"only the first {_MAX_COMMANDS:,} commands of the job's scripts were read")
                return

    def _in_command(self, command: Command, context: _Context) -> None:
        if command.words[0] == "$":  # the prompt, in a pasted line
            command = command._replace(words=command.words[1:])
        wrapper = None
        while command.words and len(context.wrappers) < _MAX_WRAPPERS and (unwrapped := unwrap(command)):
            wrapper, command = unwrapped
            context = context._replace(wrappers=(*context.wrappers, wrapper))
            if wrapper.name in (*SHELLS, *SUBMITTERS):
                self._in_shell(wrapper, command, context)
                return
        if not command.words:
            self._others.append(_start(command, context))
        elif wrapper and wrapper.name in ("ssh", "pdsh") and len(command.words) == 1:
            self._in_text(command.words[0], command, None, context)
        elif _is_shell_script(command):
            self._in_file(command, context)
        elif not is_utility(command.words[0]):
            self._in_program(command, context)

    def _in_shell(self, shell: Wrapper, command: Command, context: _Context) -> None:
        """A shell, or a scheduler's submission: its script is a file, a string, or its standard input."""
        options = dict(options_of(shell))
        letters = "".join(option for option in options if shell.name in SHELLS and not option.startswith("--"))
        if "l" in letters or "i" in letters or "--login" in options:
            context = context.after(" ".join([shell.name, *shell.options]))
        if "c" in letters and command.words:
            self._in_text(command.words[0], command, command.words[2:] if command.words[1:] else None, context)
        elif text := options.get("--wrap") or (not command.words and command.stdin):
            self._in_text(text, command, None, context)
        elif command.words:
            self._in_file(command, context)

    def _in_file(self, command: Command, context: _Context) -> None:
        name, *arguments = _with_written_files_unknown(command).words
        path = locate(name, folder=command.folder, beside=command.source.path)
        by_user = command.source.kind == "command" and context.depth == 0 and not _may_run_elsewhere(context)
        try:
            if path is None:
                raise RefusedInputError(f"cannot read {command.words[0]}: there is no such file")
            typed = command.variables if context.typed_variables is None else context.typed_variables
            start = command._replace(source=Source("file", path))
            self._in_text(read_text(path), start, arguments, context._replace(typed_variables=typed))
        except RefusedInputError as error:
            if by_user:
                raise
            self._problems.append(str(error))
            self._others.append(_start(command, context))

    def _in_program(self, command: Command, context: _Context) -> None:
        command = _with_written_files_unknown(command)
        start = _start(command, context)
        launch = read_launch(start, is_python_file=_is_python_file(command))
        if launch is None:
            self._others.append(start)
        elif "no_python" in launch.flags and launch.script:
            self._in_ranks(launch, command, context)
        else:
            self._candidates.append(Candidate(launch, command.certain))

    def _in_ranks(self, launcher: Launch, command: Command, context: _Context) -> None:
        """`torchrun --no-python PROGRAM`: the launcher counts the processes, and the program is the job."""
        assert launcher.script
        first = len(self._candidates)
        words = command.words[command.words.index(launcher.script, 1) :]
        if context.depth < _MAX_NESTING:
            self._in_command(command._replace(words=words), context._replace(depth=context.depth + 1))
        for index, (launch, certain) in enumerate(self._candidates[first:], first):
            flags = launcher.flags | {key: entry for key, entry in launch.flags.items() if key == "m"}
            self._candidates[index] = Candidate(replace(launch, launcher=launcher.launcher, flags=flags), certain)


def _start(command: Command, context: _Context) -> Start:
    return Start(
        source=command.source,
        program="".join(command.words[:1]),
        arguments=tuple(command.words[1:]),
        variables=command.variables,
        typed_variables=command.variables if context.typed_variables is None else context.typed_variables,
        folder=command.folder,
        wrappers=context.wrappers,
        preparations=context.preparations,
    )


def _with_header(text: str, start: Command, context: _Context) -> tuple[Command, _Context]:
    """Applies a batch script's directives. Options of the sbatch that submits it outrank them."""
    header, wrappers = slurm.header_options(text), context.wrappers
    submitted = bool(wrappers) and wrappers[-1].name in SUBMITTERS
    if not submitted and (not header or slurm.JOB in start.variables):  # in an allocation, they are only comments
        return start, context
    name, given = (wrappers[-1].name, wrappers[-1].options) if submitted else ("sbatch", ())
    wrapper = Wrapper(name, (*header, *given), start.source)
    variables = {name: value for name, value in start.variables.items() if not name.startswith("SLURM_")}
    for option, value in options_of(wrapper):
        variables |= slurm.exported_by(option, value or "")
    wrappers = (*(wrappers[:-1] if submitted else wrappers), wrapper)
    return start._replace(variables=variables | {slurm.JOB: UNKNOWN}), context._replace(wrappers=wrappers)


def _may_run_elsewhere(context: _Context) -> bool:
    return any(wrapper.name not in TRANSPARENT and wrapper.name not in SUBMITTERS for wrapper in context.wrappers)


def _with_written_files_unknown(command: Command) -> Command:
    """What is on disk now is not what the job will read from a file that its script writes first."""

    def marked(word: str) -> str:
        flag, equals, path = word.rpartition("=")
        written = is_known(path) and posixpath.normpath(posixpath.join(command.folder, path)) in command.written
        return f"{flag}{equals}$(written)/{path}" if written and PurePath(path).suffix else word

    return command._replace(words=list(map(marked, command.words))) if command.written else command


def _interpreter_words(command: Command) -> list[str]:
    """The names in the `#!` line of a program that is given by its path."""
    path = locate(command.words[0], folder=command.folder) if "/" in command.words[0] else None
    return [PurePath(word).name for word in " ".join(shebang(path)).split()] if path else []


def _is_shell_script(command: Command) -> bool:
    if command.words[0].endswith(SHELL_SUFFIXES):
        return True
    return not reader_for(command.words[0]) and not set(SHELLS).isdisjoint(_interpreter_words(command))


def _is_python_file(command: Command) -> bool:
    """Is the program a script of the user's own, and no installed command?"""
    if command.words[0].endswith(".py"):
        return True
    installed = PurePath(command.words[0]).parent.name in ("bin", "shims")
    return not installed and any(word.startswith("python") for word in _interpreter_words(command))
