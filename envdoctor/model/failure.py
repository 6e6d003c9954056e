"""A failure as data: an exception, a fatal signal or a failed assertion of a probe. Also the log that shows one."""

from msgspec import Struct, field

from envdoctor.model.finding import INTERNAL

_MAX_HEADLINE_LENGTH = 200
_MIN_SHORTENED_LENGTH = 40
# Values of Failure.exception that envdoctor gives, and that no library raised. A headline leaves them out.
PSEUDO_EXCEPTIONS = ("", "WrongResult", "Signal", "OutOfHostMemory", "TimeLimit", "BadLoss")

# The messages of a BadLoss. Rules match these and `killed_by`, and the manual publishes them to rule authors, so
# they are part of the rule format and cannot be reworded.
LOSS_IS_NAN = "loss is nan"
LOSS_IS_ZERO = "loss is zero"
GRAD_NORM_IS_NAN = "grad_norm is nan"
GRAD_NORM_IS_ZERO = "grad_norm is zero"


def killed_by(signal_name: str) -> str:
    """Returns the message of a Signal, such as `killed by SIGSEGV`. It is part of the rule format."""
    return f"killed by {signal_name}"


class Frame(Struct, frozen=True):
    """One frame of a traceback."""

    file: str  # below site-packages, with forward slashes; of the user's own file in a log, just the name
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class Failure(Struct, frozen=True):
    """One exception or other failure, with the chain of its causes."""

    exception: str  # a class name, a signal's name, or one of PSEUDO_EXCEPTIONS, where "" is a bare message
    message: str
    frames: tuple[Frame, ...] = ()  # innermost last
    cause: "Failure | None" = None
    preceded_by: tuple[str, ...] = ()  # lines of a log that name what a vague message does not
    assertion: str | None = field(default=None, name=INTERNAL + "assertion")  # the id of a probe's failed `expect`
    # Set if a probe's process died: the line of its output that the message quotes, or "". The rest is envdoctor's.
    last_output: str | None = field(default=None, name=INTERNAL + "last_output")

    def chain(self) -> list["Failure"]:
        """Returns this failure and its causes, the root last."""
        return [self, *self.cause.chain()] if self.cause else [self]

    @property
    def root(self) -> "Failure":
        return self.chain()[-1]

    @property
    def key(self) -> str:
        """Equal for two occurrences of one failure. A probe's assertion goes by its id, not by its sentence."""
        return self.root.assertion or self.root.headline

    @property
    def headline(self) -> str:
        """The exception and the first line of its message, shortened at the end of a sentence if possible."""
        first_line = self.message.strip().partition("\n")[0]
        if len(first_line) > _MAX_HEADLINE_LENGTH:
            start = first_line[:_MAX_HEADLINE_LENGTH]
            sentences = start.rpartition(". ")[0]
            first_line = f"{sentences}." if len(sentences) > _MIN_SHORTENED_LENGTH else f"{start}..."
        if self.exception in PSEUDO_EXCEPTIONS:
            return first_line or "a traceback whose last line is missing"
        return f"{self.exception}: {first_line}" if first_line else self.exception


class Log(Struct, frozen=True, kw_only=True):
    """What a job's log, a notebook's output or an issue thread holds."""

    source: str
    failure: Failure | None = None
    excerpt: str = ""  # the root traceback, trimmed
    survived: bool = False  # the program went on after it
    clues: tuple[Failure, ...] = ()  # what else may show its cause, such as the exception that was being handled
    others: tuple[Failure, ...] = ()  # further failures that do not seem to follow from it
    prose: tuple[str, ...] = ()  # the lines outside tracebacks
    commands: tuple[str, ...] = ()  # messages in which a launcher repeats the command that it ran
    site_folders: tuple[str, ...] = ()  # that the root traceback passes through
