"""A report, with the user's own texts that a maintainer asks for."""

from msgspec import Struct

from envdoctor.model.report import Report


class BugReport(Struct, frozen=True):
    report: Report
    launch: str = ""
    log: str = ""  # the part that shows the failure
    accelerate_config: str = ""
    folders: tuple[str, ...] = ()  # in the log; never shown, but redaction learns from them whose log it is
