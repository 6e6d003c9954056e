"""The facts in one of envdoctor's own JSON reports."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from envdoctor.facts import parse_fact
from envdoctor.hardware.tables import build_tagged
from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import Job, Value
from envdoctor.model.report import SCHEMA
from envdoctor.model.source import Source

Facts = dict[str, Any]  # some of an Environment's fields

_EMBEDDED = re.compile(r'\{\s*"schema":\s*\d+,\s*"envdoctor":')
_QUOTING = re.compile(r"^(?:[ \t]*>)+", re.MULTILINE)
_MOST_TRIED = 8
_canonical = cache(canonicalize_name)  # thousands of reports may name the same packages


class _Saved(msgspec.Struct):
    schema: int
    environment: dict[str, Any]
    job: dict[str, Value] = {}
    job_sources: dict[str, str] = {}
    job_assumed: frozenset[str] = frozenset()


def embedded_report(text: str, source: str) -> tuple[Facts, Job] | None:
    return read_saved_report(report, source) if (report := first_report(text)) else None


def first_report(text: str) -> str | None:
    """The first whole JSON report within other text, such as the one that `envdoctor report` folds away."""
    return next(embedded_reports(text), None)


def embedded_reports(text: str) -> Iterator[str]:
    if '"envdoctor":' not in text:
        return
    text = _QUOTING.sub("", text.replace("\u00a0", " "))
    for start in islice(_EMBEDDED.finditer(text), _MOST_TRIED):
        with suppress(ValueError, RecursionError):  # cut off: the lines around it may still tell something
            _, end = json.JSONDecoder().raw_decode(text, start.start())
            yield text[start.start() : end]


def read_saved_report(text: str, source: str) -> tuple[Facts, Job]:
    try:
        saved = msgspec.json.decode(text, type=_Saved)
        if saved.schema != SCHEMA:
            raise EnvdoctorError(f"its schema is {saved.schema}, and this envdoctor reads {SCHEMA}")
        environment = msgspec.convert(saved.environment, Environment)
        job = {key: parse_fact(key, value) for key, value in saved.job.items()}
    except (msgspec.DecodeError, msgspec.ValidationError, EnvdoctorError, RecursionError) as error:
        raise EnvdoctorError(f"{source} cannot be read as an envdoctor report: {error}") from None
    facts = {
        key: value
        for key, value in msgspec.structs.asdict(environment).items()
        if key in saved.environment and value is not None
    }
    facts["packages"] = {_canonical(name): version for name, version in environment.packages.items()}
    if build := environment.torch_build or build_tagged(facts["packages"].get("torch")):
        facts["torch_build"] = build
    sources = {key: Source("other", saved.job_sources.get(key, source)) for key in job}
    return facts, Job(job, sources, saved.job_assumed)
