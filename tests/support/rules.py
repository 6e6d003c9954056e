"""A way to try rules on a list of packages."""

from tests.support.cli import report, settings


def report_on_paste(paste, *arguments, **facts):
    """Returns the JSON report for pins that are separated by spaces, and a job with these facts."""
    return report("--from", "-", *arguments, *settings(**facts), stdin=paste.replace(" ", "\n"))
