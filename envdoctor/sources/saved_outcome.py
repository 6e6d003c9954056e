"""What one of envdoctor's own reports concluded: from its JSON, its Markdown or its terminal text."""

import re
from contextlib import suppress
from typing import NamedTuple

import msgspec

from envdoctor.model.ids import SAVED_VERDICT
from envdoctor.model.paste import SavedFinding
from envdoctor.sources.saved_report import first_report

_VERDICT = re.compile(
    r"^[>*\s]{0,20}(?:envdoctor: (broken|warnings|incomplete)\b|(broken|warnings|incomplete): "
    r"(?=\d+ errors?\b|no error, \d|nothing wrong so far))",
    re.MULTILINE,
)
_PLAN = re.compile(
    r"^[>*\s]{0,20}(?:envdoctor fix: |nothing to fix: |no plan: no change|unresolved: these are|applied: the plan"
    r"|(?:un)?verified: (?:the plan|no plan|nothing was)|[a-z ]{3,20}: the environment is as it was)",
    re.MULTILINE,
)
_IGNORED = re.compile(r"Ignored: (.{1,1000}?), by ")
# A terminal wraps the title, so it may run over several lines.
_FINDING = re.compile(
    r"^[> ]{0,20}(?:\*\*)?(error|warning)(?:\*\*: |: | {2,})((?:.|\n {9}){1,400}?)\s+"
    r"[\[(]`* ?([a-z0-9][a-z0-9-]{1,80}) ?`*(?:,\s+(?:confirmed|known|likely)[\])]|\]$)",
    re.MULTILINE,
)
_GAP = re.compile(r"^[> ]{0,20}(?:\| Gap \||(?:- )?Gap:) (?!not exercised)(.{1,400}?)(?: \|)?$", re.MULTILINE)


class _Finding(msgspec.Struct):
    id: str
    severity: str
    title: str = ""


class _Report(msgspec.Struct):
    verdict: str = ""
    findings: list[_Finding] = []
    unchecked: list[str] = []
    ignored: list[_Finding] = []


class Outcome(NamedTuple):
    findings: tuple[SavedFinding, ...]
    unchecked: tuple[str, ...]


def read_outcome(text: str) -> Outcome | None:
    """The errors, warnings and gaps of a report in the text. They are never fewer than its verdict says.

    What it ignored is among them: whether to ignore that is the reader's choice.
    """
    report = _Report()
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        if stored := first_report(text) or (text if text.lstrip().startswith("{") else None):
            report = msgspec.json.decode(stored, type=_Report)
    if not report.verdict:
        report = _as_shown(text, report)

    findings: dict[tuple[str, str], SavedFinding] = {}
    for each in (*report.findings, *report.ignored, *_ignored_in(text)):
        if each.severity in ("error", "warning"):
            saved = SavedFinding(each.id, "error" if each.severity == "error" else "warning", each.title)
            findings.setdefault((each.id, each.severity), saved)
    severities = {each.severity for each in findings.values()}
    listed, unchecked = list(findings.values()), report.unchecked
    if report.verdict == "broken" and "error" not in severities:
        listed.append(SavedFinding(SAVED_VERDICT, "error", "The report's verdict was broken"))
    elif report.verdict == "warnings" and not severities:
        listed.append(SavedFinding(SAVED_VERDICT, "warning", "The report had warnings"))
    elif report.verdict == "incomplete" and not unchecked:
        unchecked = ["The report's verdict was incomplete"]
    return Outcome(tuple(listed), tuple(unchecked)) if listed or unchecked else None


def _as_shown(text: str, folded: _Report) -> _Report:
    """From terminal text or Markdown. `folded` is what the JSON in it holds."""
    if headline := _VERDICT.search(text):
        verdict, gaps = headline[1] or headline[2], folded.unchecked or list(map(_plain, _GAP.findall(text)))
    elif _PLAN.search(text):
        verdict, gaps = "", ["The text is a plan of `envdoctor fix`, which does not show all that its check found"]
    else:
        return folded
    shown = [_Finding(name, severity, _plain(title)) for severity, title, name in _FINDING.findall(text)]
    return _Report(verdict, shown + folded.findings, gaps)


def _ignored_in(text: str) -> list[_Finding]:
    listed = " ".join(map(_plain, _IGNORED.findall(text)))
    return [_Finding(*pair) for pair in re.findall(r"([a-z0-9][a-z0-9-]{1,80}) \((error|warning)\)", listed)]


def _plain(markdown: str) -> str:
    return " ".join(re.sub(r"\\(?=\W|_)|<!-- -->", "", markdown).split())
