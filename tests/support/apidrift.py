"""Helpers for the tests of API drift."""


def with_severity(report, severity):
    return [finding for finding in report.findings if finding.severity == severity]


def errors(report):
    return with_severity(report, "error")


def with_id(report, *ids):
    """Returns the findings that have one of these ids, or into which a finding with one of them was merged."""
    return [finding for finding in report.findings if not {finding.id, *finding.also}.isdisjoint(ids)]


def fix_changes(finding):
    """Returns each fix as the requirements that it installs, as `-name` for a removal, or else as its summary."""
    return [
        " ".join(fix.install) or " ".join(f"-{name}" for name in fix.remove) or fix.summary for fix in finding.fixes
    ]


def traceback(file, message):
    """Returns a traceback with one frame, in a file of an installed package."""
    return f'Traceback (most recent call last):\n  File "/env/site-packages/{file}", line 1, in <module>\n{message}'
