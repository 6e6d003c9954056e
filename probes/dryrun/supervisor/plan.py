"""The messages between the supervisor and envdoctor/dryrun/sandbox/process.py."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import NamedTuple

_MAX_CHANGES_OF_A_KIND = 5
_reported: dict[str, set[str]] = {}


class Plan(NamedTuple):
    """The job, and how to contain it."""

    words: list[str]  # none in a trial, which only sets the containment up
    variables: dict[str, str]
    scratch: str
    containment: str


def send(**message: object) -> None:
    with suppress(BrokenPipeError):  # envdoctor was killed
        os.write(1, json.dumps(message).encode() + b"\n")


def report_change(kind: str, detail: str) -> None:
    details = _reported.setdefault(kind, set())
    if detail not in details and len(details) < _MAX_CHANGES_OF_A_KIND:
        details.add(detail)
        send(event="change", kind=kind, detail=detail)
