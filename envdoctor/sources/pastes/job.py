"""Reads the job facts in a paste: accelerate's config as the `env` commands print it, and envdoctor's own Job rows."""

import ast
import re
from contextlib import suppress

from envdoctor.facts import parse_fact
from envdoctor.jobs.configs import accelerate
from envdoctor.jobs.configs.dialects import read_with
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import Job
from envdoctor.model.report_format import ASSUMED, BEFORE_JOB_SOURCE
from envdoctor.model.settings import Setting, Settings, flattened
from envdoctor.model.source import Source
from envdoctor.sources.pastes.lines import PasteLine

_HEADING = re.compile(r"Accelerate (?:default )?configs?(?: passed)?:(?: -)? ?(.*)", re.IGNORECASE)
_ITEM = re.compile(r"([a-z][a-z\d_]*): ?(.*)")
_JOB_ROW = re.compile(rf"Job:? (?P<facts>\w+=.*) \((?P<assumed>{ASSUMED} )?{BEFORE_JOB_SOURCE}(?P<source>.*)\)")


class JobReader:
    """Collects job facts from the lines of a paste."""

    def __init__(self, source: str) -> None:
        self._source = Source("other", f"the accelerate config in {source}")
        self._configs: list[Settings] = []
        self._last_item = -1
        self._stated = Job()

    def read(self, line: PasteLine) -> bool:
        """Takes the line's settings or job facts. Returns whether it has any."""
        if heading := _HEADING.fullmatch(line.text):
            self._configs.append({})
            self._add_settings(heading[1])
        elif not (line.number == self._last_item + 1 and self._add_settings(line.text)):
            return self._read_job_row(line.text)
        self._last_item = line.number
        return True

    def job(self) -> Job:
        """Returns the job. The default config's facts are only assumed, since the job may have used another."""
        try:
            facts = read_with(accelerate.read, next(filter(None, self._configs), {})).job.facts
        except EnvdoctorError:  # mistyped or cut off, which is no reason to refuse the versions beside it
            facts = {}
        return self._stated.over(Job.stated_by(self._source, facts, assumed=True))

    def _add_settings(self, text: str) -> bool:
        """Adds `key: value`, or a whole dict, to the latest config. Returns whether the text is either."""
        item = _ITEM.fullmatch(text)
        values = {item[1]: _literal(item[2])} if item else _literal(text)
        is_version = item and re.match(r"\d+\.\d", item[2]) and "_" not in item[1]  # such as `peft: 0.4.0`
        if is_version or not isinstance(values, dict):
            return False
        for key, value in values.items():
            self._configs[-1] |= flattened(str(key), Setting(value, self._source))
        return True

    def _read_job_row(self, text: str) -> bool:
        if not (match := _JOB_ROW.fullmatch(text)):
            return False
        source = Source("other", match["source"])
        for assignment in re.split(r" (?=\w+=)", match["facts"]):
            key, _, value = assignment.partition("=")
            with suppress(EnvdoctorError):
                stated = Job.stated_by(source, {key: parse_fact(key, value)}, assumed=bool(match["assumed"]))
                self._stated = stated.over(self._stated)
        return True


def _literal(text: str) -> object:
    """Parses a nested setting, which is printed as a Python dict, without running anything. Other text stays."""
    if text.startswith("{") and "\\" not in text:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return ast.literal_eval(text)
    return text
