"""Tests a rule: its conditions and symptoms against its own examples, and its patterns for speed."""

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from envdoctor.facts import parse_fact
from envdoctor.hardware.gpu_models import gpu_named
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure, Frame
from envdoctor.model.job import Job
from envdoctor.model.rule import Example, Rule
from envdoctor.model.source import Source
from envdoctor.rulebook.conditions import judge
from envdoctor.rulebook.forecast import forecast
from envdoctor.rulebook.slow_patterns import LIMIT_SECONDS, slow_input
from envdoctor.rulebook.symptoms import matching_rules
from envdoctor.torch_builds.published import build_tagged


def rule_problems(rule: Rule) -> list[str]:
    """Returns what `rules test` reports. A rule with a slow pattern is not run on its examples."""
    slow = [
        f"symptom[{index}].pattern takes over {LIMIT_SECONDS} s on {text}; bound its repeats, as in .{{0,200}}"
        for index, symptom in enumerate(rule.symptom)
        if symptom.pattern and (text := slow_input(symptom.pattern))
    ]
    return slow or list(example_problems(rule))


def example_problems(rule: Rule) -> Iterator[str]:
    """Yields a sentence for each kind of example that is missing, and for each example that does not hold."""
    for fires, wording in ((True, "fires"), (False, "does not fire")):
        if not any(example.fires is fires for example in rule.example):
            yield f"it has no example that {wording}"
    for index, example in enumerate(rule.example):
        environment, job = example_facts(example)
        if _fires(rule, example, environment, job) != example.fires:
            yield f"example[{index}] should {'fire, and does not' if example.fires else 'not fire, and does'}"
        elif example.severity and (found := forecast(rule, environment, job)) and found.severity != example.severity:
            yield f"example[{index}] should have the severity {example.severity}, and has {found.severity}"


def example_facts(example: Example) -> tuple[Environment, Job]:
    """Returns the environment and the job that an example describes."""
    packages: dict[str, str] = {canonicalize_name(name): version for name, version in example.packages.items()}
    environment = Environment(
        interpreter="python",
        variables=example.variables,
        python=example.python,
        platform=example.platform,
        glibc=example.glibc,
        driver=example.driver,
        gpus=None if example.gpus is None else tuple(map(gpu_named, example.gpus)),
        torch_build=build_tagged(packages.get("torch")),
        packages=packages,
        packages_complete=True,
    )
    facts = {key: parse_fact(key, value) for key, value in example.job.items()}
    return environment, Job.stated_by(Source("other", "the example"), facts)


def _fires(rule: Rule, example: Example, environment: Environment, job: Job) -> bool:
    if example.error is None:
        holds = judge(rule.when, environment, job, rule.unless).truth is True
        return holds and forecast(rule, environment, job) is not None
    matches = matching_rules({"": rule}, _example_failure(example.error, example), environment, job)
    # A match on only a part of the symptom leaves a clause about the traceback unknown, and does not count.
    return any(all(clause.kind != "traceback" for clause in match.judgement.unknown) for match in matches)


def _example_failure(error: str, example: Example) -> Failure:
    """Parses an example's error, which is `Type: message`, a bare `Type` or a bare message."""
    exception, _, message = error.partition(": ")
    is_class_name = re.fullmatch(r"[\w.]*", exception) and (message or exception[:1].isupper())
    if not is_class_name:
        exception, message = "", error
    frames = []
    for frame in example.frames:
        file, _, function = frame.partition(":")
        frames.append(Frame(file, 0, function))
    return Failure(exception.rpartition(".")[2], message, tuple(frames), assertion=example.assertion)
