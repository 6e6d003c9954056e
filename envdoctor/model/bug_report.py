"""The contents of a bug report."""

from msgspec import Struct

from envdoctor.model.report import Report


class Excerpt(Struct, frozen=True):
    """The part of a log that shows its failure."""

    text: str
    logs: tuple[str, ...]  # several ranks may fail in the same words


class BugReport(Struct, frozen=True):
    """A report, with the user's own texts that a maintainer asks for."""

    report: Report
    launch: str = ""  # the launch command
    excerpts: tuple[Excerpt, ...] = ()
    accelerate_config: str = ""
    context: tuple[str, ...] = ()  # more of the logs; never shown, but redaction learns users and hosts from it
