"""An exception, or a death by signal, as data."""

from msgspec import Struct

_LONGEST_HEADLINE = 200
NO_CLASSES = ("", "WrongResult", "Signal", "OutOfHostMemory", "TimeLimit", "BadLoss")  # no library raised these


class Frame(Struct, frozen=True):
    file: str  # below site-packages, with forward slashes; of the user's own file in a log, just the name
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class Failure(Struct, frozen=True):
    exception: str  # a class name, Signal, OutOfHostMemory, TimeLimit or BadLoss; "" for a bare message
    message: str
    frames: tuple[Frame, ...] = ()  # innermost last
    cause: "Failure | None" = None
    preceded_by: tuple[str, ...] = ()  # lines of a log that name what a vague message does not

    def chain(self) -> list["Failure"]:
        """This failure and its causes, the root last."""
        return [self, *self.cause.chain()] if self.cause else [self]

    @property
    def root(self) -> "Failure":
        return self.chain()[-1]

    @property
    def headline(self) -> str:
        first_line = self.message.strip().partition("\n")[0]
        if len(first_line) > _LONGEST_HEADLINE:
            start = first_line[:_LONGEST_HEADLINE]
            sentences = start.rpartition(". ")[0]
            first_line = f"{sentences}." if len(sentences) > 40 else f"{start}..."
        if self.exception in NO_CLASSES:
            return first_line or "a traceback whose last line is missing"
        return f"{self.exception}: {first_line}" if first_line else self.exception


class Log(Struct, frozen=True, kw_only=True):
    """What a job's log, a notebook's output or an issue thread holds."""

    source: str
    failure: Failure | None = None
    excerpt: str = ""  # the root traceback, trimmed
    survived: bool = False  # the program went on after it
    clues: tuple[Failure, ...] = ()  # what else may tell its cause, such as the exception that was being handled
    others: tuple[Failure, ...] = ()  # further failures that do not seem to follow from it
    prose: tuple[str, ...] = ()  # the lines outside tracebacks
    commands: tuple[str, ...] = ()  # messages in which a launcher repeats the command that it ran
    site_folders: tuple[str, ...] = ()  # that the root traceback passes through
