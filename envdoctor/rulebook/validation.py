"""Checks what a rule's types cannot. A mistake must stop the load, and not leave a rule that never fires."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.facts import FACTS, parse_fact
from envdoctor.model.environment import RECORDED_VARIABLES
from envdoctor.model.errors import EnvdoctorError, unknown_name
from envdoctor.model.job import Value
from envdoctor.model.rule import Example, GpuCondition, Rule, RuleFix, Symptom, TorchCondition, When, alternatives
from envdoctor.model.versions import parse_range
from envdoctor.rulebook.probe_specs import assertion_ids, probe_specs


def is_range(key: str, value: Value) -> bool:
    """Returns whether a job condition is a range of integers, such as `>=2`."""
    return key in FACTS and FACTS[key].is_number and isinstance(value, str) and value.startswith(("<", ">", "=", "!"))


def validate(rule: Rule) -> None:
    """Raises EnvdoctorError, naming the key, for the first mistake."""
    with _at("shipped"):
        _require(not rule.shipped, "a rule file has no such key")
    with _at("when"):
        _require(rule.needs_symptom or rule.when != When(), "a rule needs conditions, or needs_symptom = true")
    with _at("needs_symptom"):
        _require(not rule.needs_symptom or rule.symptom, "the rule needs a [[symptom]]")
    with _at("last_resort"):
        _require(rule.needs_symptom or not rule.last_resort, "a last resort must also have needs_symptom = true")
    with _at("probe"):
        _require(rule.probe is not None or not rule.settled_by_probe, "settled_by_probe needs a probe")
        if rule.probe is not None and rule.probe not in probe_specs():
            raise unknown_name("probe", rule.probe, tuple(probe_specs()))
    with _at("quiet_without"):
        for key in set(rule.quiet_without).difference(FACTS):
            raise unknown_name("job fact", key, tuple(FACTS))
    _validate_when(rule.when, "when")
    for key, table in {"unless": rule.unless, "reached": rule.reached, "doubtful": rule.doubtful}.items():
        if table:
            with _at(key):
                _require(table != When(), "the table has no conditions")
                _require(key == "unless" or not rule.needs_symptom, "the table has no effect with needs_symptom = true")
            _validate_when(table, key)
    for index, symptom in enumerate(rule.symptom):
        _validate_symptom(symptom, f"symptom[{index}]")
    for index, fix in enumerate(rule.fix):
        _validate_fix(fix, f"fix[{index}]")
    for index, example in enumerate(rule.example):
        _validate_example(example, f"example[{index}]")


@contextmanager
def _at(key: str) -> Iterator[None]:
    """Turns an error in the block into an EnvdoctorError that names this key of the rule file."""
    try:
        yield
    except (EnvdoctorError, ValueError, OverflowError, re.error) as error:
        raise EnvdoctorError(f"{key}: {str(error).splitlines()[0]}") from None


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _validate_range(bounds: str) -> None:
    _require(bounds.strip(), 'the range is empty; write "*" for any version')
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
        _require(
            when.gpu != GpuCondition() and when.torch != TorchCondition(), "its gpu or torch table has no conditions"
        )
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
            _require(branch != When(), "the table has no conditions")
        _validate_when(branch, f"{path}.any[{index}]")


def _validate_symptom(symptom: Symptom, path: str) -> None:
    with _at(path):
        keys = symptom.message, symptom.pattern, symptom.frames, symptom.assertion
        _require(any(keys), "a symptom needs a message, a pattern, frames or an assertion")
    with _at(f"{path}.pattern"):
        re.compile(symptom.pattern or "")
    with _at(f"{path}.assertion"):
        _validate_assertion(symptom.assertion)


def _validate_assertion(assertion: str | None) -> None:
    if assertion is not None and assertion not in assertion_ids():
        raise unknown_name("probe assertion", assertion, assertion_ids())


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
        is_url = fix.index_url is None or re.fullmatch(r"(https?|file)://\S+", fix.index_url)
        _require(is_url, "it must be an http, https or file URL")
    for key, variables in {"env": fix.env.keys(), "env_add": fix.env_add.keys()}.items():
        with _at(f"{path}.{key}"):
            for name in variables:
                _require(name.isascii() and name.isidentifier(), f"{name!r} is not a variable name")
    for key, value in fix.set.items():
        with _at(f"{path}.set.{key}"):
            parse_fact(key, value)


def _validate_example(example: Example, path: str) -> None:
    with _at(f"{path}.severity"):
        is_forecast = example.fires and not example.error
        _require(example.severity is None or is_forecast, "only an example that fires and has no error can state one")
    with _at(f"{path}.assertion"):
        _require(example.assertion is None or example.error, "the example must also give the assertion's error")
        _validate_assertion(example.assertion)
    for key, value in example.job.items():
        with _at(f"{path}.job.{key}"):
            parse_fact(key, value)
