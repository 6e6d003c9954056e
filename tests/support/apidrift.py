"""What the tests of API drift share."""


def errors(report, severity="error"):
    return [finding for finding in report.findings if finding.severity == severity]


def ways(finding):
    return [
        " ".join(fix.install) or " ".join(f"-{name}" for name in fix.remove) or fix.summary for fix in finding.fixes
    ]


def traceback(file, message):
    return f'Traceback (most recent call last):\n  File "/env/site-packages/{file}", line 1, in <module>\n{message}'
