"""How a job's program comes to be started. This decides which interpreter runs it."""

from pathlib import PurePath

from msgspec import Struct

from envdoctor.model.source import Source


class Wrapper(Struct, frozen=True):
    """A program that starts another: srun, env, uv run and the like."""

    program: str  # as typed
    options: tuple[str, ...]  # its own words, before the program that it starts
    source: Source
    variables: dict[str, str] = {}  # those that it runs with
    folder: str = ""  # that it starts the program in

    @property
    def name(self) -> str:
        return PurePath(self.program).name


class Start(Struct, frozen=True, kw_only=True):
    source: Source  # the file that has the line, or COMMAND
    program: str = ""  # as typed; empty if it is not known
    arguments: tuple[str, ...] = ()
    variables: dict[str, str] = {}  # all that it is given. A value with a `$` in it is not known.
    typed_variables: dict[str, str] = {}  # the same, without what any file sets
    folder: str = ""  # where it runs, relative to envdoctor's own
    wrappers: tuple[Wrapper, ...] = ()  # the outermost first
    preparations: tuple[str, ...] = ()  # earlier commands that may change the environment
