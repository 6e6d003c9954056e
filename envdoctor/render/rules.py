"""Writes the output of `envdoctor rules`: the list of rules, one rule, and the results of testing them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TextIO

import msgspec

from envdoctor.advice.adviser import Adviser
from envdoctor.model.environment import Environment
from envdoctor.model.job import Job, spell
from envdoctor.model.report_format import FINDING_LABEL_WIDTH
from envdoctor.model.rule import Rule, Rules, When, alternatives
from envdoctor.render.page import Page
from envdoctor.render.summary import joined
from envdoctor.render.terminal import marked, write_fixes
from envdoctor.rulebook.findings import finding_of

_ID_COLUMN = 36  # most ids fit; the few longer ones push their own title along


def write_rule_list(rules: Rules, stream: TextIO) -> None:
    """Writes one line for each rule, for grep. On a terminal, each title goes below its id and a hint follows."""
    page = Page(stream)
    for rule_id, rule in sorted(rules.items()):
        if page.on_screen:
            page.line(marked(rule.severity, FINDING_LABEL_WIDTH), rule_id, "bold")
            page.line(" " * FINDING_LABEL_WIDTH, rule.title)
        else:
            page.line(marked(rule.severity, FINDING_LABEL_WIDTH), f"{rule_id:<{_ID_COLUMN}}  {rule.title}", wrap=False)
    if page.on_screen:
        page.line()
        page.line(text=f"{len(rules)} rules. Find some with `envdoctor rules | grep WORD`.")
        page.line(text="Read one with `envdoctor rules show ID`.")


def write_rule_tests(problems: Mapping[str, Sequence[str]], stream: TextIO) -> None:
    """Writes the problems of each tested rule, given by its id, and then a count."""
    page = Page(stream)
    for rule_id, rule_problems in problems.items():
        for problem in rule_problems:
            page.line(text=f"{rule_id}: {problem}", wrap=False)
    failed = [rule_id for rule_id, rule_problems in problems.items() if rule_problems]
    page.line(text=f"Rules tested: {len(problems)}. Failed: {len(failed)}.")


def write_rule(rule_id: str, rule: Rule, stream: TextIO) -> None:
    page = Page(stream)
    page.line(marked(rule.severity, FINDING_LABEL_WIDTH), f"{rule.title} [{rule_id}]", "bold")
    for label, text in _rule_rows(rule):
        page.line(f"  {label}".ljust(FINDING_LABEL_WIDTH), text)
    fixes = finding_of(rule_id, rule, Environment(), rule.severity, "known", []).fixes
    write_fixes(page, Adviser(Environment(), Job(), {}).safe_fixes(fixes), Environment())
    for source in rule.sources:
        page.line("  Source ", source)


def _rule_rows(rule: Rule) -> Iterator[tuple[str, str]]:
    yield "Why", rule.explanation
    needs = list(conditions(rule.when))
    if rule.needs_symptom:
        needs.append("its symptom is seen")
    if needs:
        yield "When", " and ".join(needs)
    if rule.unless:
        yield "Unless", " and ".join(conditions(rule.unless))
    if rule.reached:
        yield "If", f"{' and '.join(conditions(rule.reached))}"
    if rule.doubtful:
        yield "Except", f"a job may be unaffected if {' and '.join(conditions(rule.doubtful))}"
    for symptom in rule.symptom:
        assertion = symptom.assertion and f"the probe assertion {symptom.assertion}"
        signs = assertion, symptom.exception, symptom.message, symptom.pattern, *symptom.frames
        yield "Error", joined(*signs, separator=": ")
    if rule.last_resort:
        yield "Rank", "it comes after any other explanation of its symptom"
    if rule.basis:
        yield "Basis", rule.basis
    if rule.probe:
        yield "Probe", f"{rule.probe}; the rule does not fire if it passes" if rule.settled_by_probe else rule.probe


def conditions(when: When) -> Iterator[str]:
    """Each condition of a rule's table, in words."""
    values = {
        **when.packages,
        "python": when.python,
        "platform": when.platform,
        "glibc": when.glibc,
        "driver": when.driver,
    }
    for table, condition in (("gpu", when.gpu), ("torch", when.torch)):
        if condition:
            values |= {f"{table}.{key}": value for key, value in msgspec.structs.asdict(condition).items()}
    for name, value in [*values.items(), *when.variables.items(), *when.job.items()]:
        if value is not None:
            choices = ["installed" if choice == "*" else spell(choice) for choice in alternatives(value)]
            yield f"{name} is {' or '.join(choices)}"
    yield from (f"{name} is absent" for name in when.absent)
    if when.imports:
        yield f"the job imports {' or '.join(alternatives(when.imports))}"
    if when.uses_trainer is not None:
        yield "the job uses transformers' Trainer" if when.uses_trainer else "the job has a training loop of its own"
    if when.any:
        yield "(" + "; or ".join(" and ".join(conditions(branch)) for branch in when.any) + ")"
