"""Runs a rule against its own examples, and its patterns against hostile text."""

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from envdoctor.facts import parse_fact
from envdoctor.hardware.tables import build_tagged, gpu_named
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure, Frame
from envdoctor.model.job import Job
from envdoctor.model.rule import Example, Rule
from envdoctor.model.source import Source
from envdoctor.rulebook.conditions import judge
from envdoctor.rulebook.forecast import forecast
from envdoctor.rulebook.slow_patterns import LIMIT_SECONDS, slow_input
from envdoctor.rulebook.symptoms import matching_rules


def rule_problems(rule: Rule) -> list[str]:
    """What `rules test` reports. A slow pattern is not run on the examples."""
    slow = [
        f"symptom[{index}].pattern takes over {LIMIT_SECONDS} s on {text}; bound its repeats, as in .{{0,200}}"
        for index, symptom in enumerate(rule.symptom)
        if symptom.pattern and (text := slow_input(symptom.pattern))
    ]
    return slow or list(example_problems(rule))


def example_problems(rule: Rule) -> Iterator[str]:
    for fires, wording in ((True, "fires"), (False, "does not fire")):
        if not any(example.fires is fires for example in rule.example):
            yield f"it has no example that {wording}"
    for index, example in enumerate(rule.example):
        environment, job = facts_of(example)
        if _fires(rule, example, environment, job) != example.fires:
            yield f"example[{index}] should {'fire, and does not' if example.fires else 'not fire, and does'}"
        elif example.severity and (found := forecast(rule, environment, job)) and found.severity != example.severity:
            yield f"example[{index}] should have the severity {example.severity}, and has {found.severity}"


def facts_of(example: Example) -> tuple[Environment, Job]:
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
    job = Job.stated_by(
        Source("other", "the example"), {key: parse_fact(key, value) for key, value in example.job.items()}
    )
    return environment, job


def _fires(rule: Rule, example: Example, environment: Environment, job: Job) -> bool:
    if example.error is None:
        holds = judge(rule.when, environment, job, rule.unless).truth is True
        return holds and forecast(rule, environment, job) is not None
    exception, _, message = example.error.partition(": ")
    if not re.fullmatch(r"[\w.]*", exception) or (not message and not exception[:1].isupper()):
        exception, message = "", example.error
    frames = tuple(Frame(file, 0, function) for file, _, function in (each.partition(":") for each in example.frames))
    matches = matching_rules({"": rule}, Failure(exception.rpartition(".")[2], message, frames), environment, job)
    return any(all(clause.kind != "traceback" for clause in match.judgement.open) for match in matches)
