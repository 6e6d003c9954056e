"""Where a setting or a job fact comes from."""

from typing import Literal

from msgspec import Struct

SourceKind = Literal[
    "set",  # the user's --set
    "command",  # the launch command on envdoctor's own command line, which alone is trusted to name programs
    "file",  # a config, a script or a model's file; the name is its path
    "default",  # a library's default
    "probe",  # what a probe chose to run
    "other",  # a log, a paste, a stored report, or envdoctor's own reasoning
]


class Source(Struct, frozen=True):
    """The origin of a value. Decisions rest on `kind`; `name` is what a reader is shown."""

    kind: SourceKind
    name: str
    line: int | None = None

    def __str__(self) -> str:
        return self.name

    @property
    def place(self) -> str:
        """The name, with the line if that is known."""
        return f"{self.name}, line {self.line}" if self.line else self.name

    @property
    def path(self) -> str:
        """The path of the file. Empty for any other kind of source."""
        return self.name if self.kind == "file" else ""


SET_OPTION = Source("set", "--set")
COMMAND = Source("command", "the launch command")
