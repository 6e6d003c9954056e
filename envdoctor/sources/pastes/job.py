"""The job facts in a paste: accelerate's config as the `env` commands print it, and envdoctor's own job lines."""

import ast
import re
from contextlib import suppress

from envdoctor.facts import parse_fact
from envdoctor.jobs.configs import accelerate
from envdoctor.jobs.configs.dialects import read_with
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import Job
from envdoctor.model.settings import Setting, Settings, flattened
from envdoctor.model.source import Source
from envdoctor.sources.pastes.lines import Line

_HEADING = re.compile(r"Accelerate (?:default )?configs?(?: passed)?:(?: -)? ?(.*)", re.IGNORECASE)
_ITEM = re.compile(r"([a-z][a-z\d_]*): ?(.*)")
_OWN_LINE = re.compile(r"Job:? (\w+=.*) \((assumed )?from (.*)\)")


class JobLines:
    def __init__(self, source: str) -> None:
        self._source = Source("other", f"the accelerate config in {source}")
        self._configs: list[Settings] = []
        self._last_item = -1
        self._stated = Job()

    def read(self, line: Line) -> bool:
        if heading := _HEADING.fullmatch(line.text):
            self._configs.append({})
            self._add(heading[1])
        elif not (line.number == self._last_item + 1 and self._add(line.text)):
            return self._own_line(line.text)
        self._last_item = line.number
        return True

    def job(self) -> Job:
        """The default config need not be the one that the job used, so its facts are only assumed."""
        try:
            facts = read_with(accelerate.read, next(filter(None, self._configs), {})).job.facts
        except EnvdoctorError:  # mistyped or cut off, which is no reason to refuse the versions beside it
            facts = {}
        return self._stated.over(Job.stated_by(self._source, facts, assumed=True))

    def _add(self, text: str) -> bool:
        item = _ITEM.fullmatch(text)
        values = {item[1]: _literal(item[2])} if item else _literal(text)
        if not isinstance(values, dict) or (item and re.match(r"\d+\.\d", item[2]) and "_" not in item[1]):
            return False  # the second is a version, such as `peft: 0.4.0`
        for key, value in values.items():
            self._configs[-1] |= flattened(str(key), Setting(value, self._source))
        return True

    def _own_line(self, text: str) -> bool:
        if not (match := _OWN_LINE.fullmatch(text)):
            return False
        for key, _, value in (setting.partition("=") for setting in re.split(r" (?=\w+=)", match[1])):
            with suppress(EnvdoctorError):
                stated = Job.stated_by(Source("other", match[3]), {key: parse_fact(key, value)}, assumed=bool(match[2]))
                self._stated = stated.over(self._stated)
        return True


def _literal(text: str) -> object:
    """Nested settings are printed as Python literals. This parses them, and runs nothing."""
    if text.startswith("{") and "\\" not in text:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return ast.literal_eval(text)
    return text
