"""The checks on a rule that its types cannot make. A slip must stop the load, not leave a rule that never fires."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.facts import FACTS, parse_fact
from envdoctor.model.environment import RECORDED_VARIABLES
from envdoctor.model.errors import EnvdoctorError, unknown_name
from envdoctor.model.job import Value
from envdoctor.model.rule import Example, GpuCondition, Rule, RuleFix, Symptom, TorchCondition, When
from envdoctor.model.versions import parse_range

T = TypeVar("T", bound=Value)


def alternatives(value: T | tuple[T, ...]) -> tuple[T, ...]:
    """A condition may give one value or a list of them."""
    return value if isinstance(value, tuple) else (value,)


def is_range(key: str, value: Value) -> bool:
    """Is this job condition a range of integers, such as `>=2`?"""
    return key in FACTS and FACTS[key].is_number and isinstance(value, str) and value.startswith(("<", ">", "=", "!"))


def validate(rule: Rule, probes: Collection[str]) -> None:
    """Raises EnvdoctorError, naming the key, for the first mistake."""
    with _at("shipped"):
        _require(not rule.shipped, "a rule file has no such key")
    with _at("when"):
        _require(rule.needs_symptom or rule.when != When(), "a rule needs conditions, or needs_symptom = true")
    with _at("needs_symptom"):
        _require(not rule.needs_symptom or bool(rule.symptom), "the rule has no [[symptom]]")
    with _at("last_resort"):
        _require(rule.needs_symptom or not rule.last_resort, "it needs needs_symptom = true")
    with _at("probe"):
        _require(rule.probe is not None or not rule.settled_by_probe, "settled_by_probe needs a probe")
        if rule.probe is not None and rule.probe not in probes:
            raise unknown_name("probe", rule.probe, probes)
    with _at("quiet_without"):
        for key in set(rule.quiet_without).difference(FACTS):
            raise unknown_name("job fact", key, tuple(FACTS))
    _validate_when(rule.when, "when")
    for key, table in {"unless": rule.unless, "reached": rule.reached, "doubtful": rule.doubtful}.items():
        if table:
            with _at(key):
                _require(table != When(), "it has no conditions")
                _require(key == "unless" or not rule.needs_symptom, "it has no effect with needs_symptom = true")
            _validate_when(table, key)
    for index, symptom in enumerate(rule.symptom):
        with _at(f"symptom[{index}]"):
            _require(any((symptom.message, symptom.pattern, symptom.frames)), "give a message, pattern or frames")
        _validate_pattern(symptom, f"symptom[{index}].pattern")
    for index, fix in enumerate(rule.fix):
        _validate_fix(fix, f"fix[{index}]")
    for index, example in enumerate(rule.example):
        _validate_example(example, f"example[{index}]")


@contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except (EnvdoctorError, ValueError, OverflowError, re.error) as error:
        raise EnvdoctorError(f"{key}: {str(error).splitlines()[0]}") from None


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _validate_range(bounds: str) -> None:
    _require(bool(bounds.strip()), 'the range is empty; write "*" for any version')
    parse_range(bounds)


def _validate_when(when: When, path: str) -> None:
    for name, ranges in when.packages.items():
        with _at(f"{path}.packages.{name}"):
            canonicalize_name(name, validate=True)
            _require(ranges != (), "the list is empty")
            for bounds in alternatives(ranges):
                _validate_range(bounds)
    with _at(f"{path}.absent"):
        for name in when.absent:
            canonicalize_name(name, validate=True)
    with _at(f"{path}.imports"):
        for name in alternatives(when.imports):
            canonicalize_name(name, validate=True)
    with _at(path):
        _require(when.gpu != GpuCondition() and when.torch != TorchCondition(), "gpu or torch has no conditions")
    for key, given in {
        "python": when.python,
        "glibc": when.glibc,
        "driver": when.driver,
        "gpu.capability": when.gpu.capability if when.gpu else None,
        "torch.cuda": when.torch.cuda if when.torch else None,
    }.items():
        if given is not None:
            with _at(f"{path}.{key}"):
                _validate_range(given)
    with _at(f"{path}.variables"):
        for name in when.variables.keys() - RECORDED_VARIABLES:
            raise unknown_name("recorded variable", name, RECORDED_VARIABLES)
    for key, values in when.job.items():
        with _at(f"{path}.job.{key}"):
            _require(values != (), "the list is empty")
            for value in alternatives(values):
                if is_range(key, value):
                    _validate_range(str(value))
                else:
                    parse_fact(key, value)
    for index, branch in enumerate(when.any):
        with _at(f"{path}.any[{index}]"):
            _require(branch != When(), "it has no conditions")
        _validate_when(branch, f"{path}.any[{index}]")


def _validate_pattern(symptom: Symptom, path: str) -> None:
    with _at(path):
        re.compile(symptom.pattern or "")


def _validate_fix(fix: RuleFix, path: str) -> None:
    # These reach a command line that people paste, so nothing may pass for an installer option.
    for key, requirements in {"install": fix.install, "keep": fix.keep, "rebuild": fix.rebuild}.items():
        with _at(f"{path}.{key}"):
            for text in requirements:
                Requirement(text)
    with _at(f"{path}.remove"):
        for name in fix.remove:
            canonicalize_name(name, validate=True)
    with _at(f"{path}.index_url"):
        _require(fix.index_url is None or bool(re.fullmatch(r"(https?|file)://\S+", fix.index_url)), "not a URL")
    for key, variables in {"env": fix.env.keys(), "env_add": fix.env_add.keys()}.items():
        with _at(f"{path}.{key}"):
            for name in variables:
                _require(name.isascii() and name.isidentifier(), f"{name!r} is not a variable name")
    for key, value in fix.set.items():
        with _at(f"{path}.set.{key}"):
            parse_fact(key, value)


def _validate_example(example: Example, path: str) -> None:
    with _at(f"{path}.severity"):
        _require(
            example.severity is None or (example.fires and not example.error), "it needs fires = true, and no error"
        )
    for key, value in example.job.items():
        with _at(f"{path}.job.{key}"):
            parse_fact(key, value)
