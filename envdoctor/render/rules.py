"""Rules as text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TextIO

import msgspec

from envdoctor.advice.adviser import Adviser
from envdoctor.model.environment import Environment
from envdoctor.model.job import Job, spell
from envdoctor.model.rule import Rule, Rules, When
from envdoctor.render.page import Page
from envdoctor.render.terminal import marked, write_fixes
from envdoctor.rulebook.findings import finding_of
from envdoctor.rulebook.validation import alternatives

_ID_COLUMN = 36  # most ids fit; the few longer ones push their own title along


def write_rule_list(rules: Rules, stream: TextIO) -> None:
    """One line a rule, for grep. A screen gets each title below its id, and a closing hint."""
    page = Page(stream)
    for rule_id, rule in sorted(rules.items()):
        if page.on_screen:
            page.line(marked(rule.severity, 9), rule_id, "bold")
            page.line(" " * 9, rule.title)
        else:
            page.line(marked(rule.severity, 9), f"{rule_id:<{_ID_COLUMN}}  {rule.title}", wrap=False)
    if page.on_screen:
        page.line()
        page.line(text=f"{len(rules)} rules. Find some with `envdoctor rules | grep WORD`.")
        page.line(text="Read one with `envdoctor rules show ID`.")


def write_rule_tests(problems: Mapping[str, Sequence[str]], stream: TextIO) -> None:
    page = Page(stream)
    for rule_id, found in problems.items():
        for problem in found:
            page.line(text=f"{rule_id}: {problem}", wrap=False)
    page.line(text=f"Rules tested: {len(problems)}. Failed: {sum(map(bool, problems.values()))}.")


def write_rule(rule_id: str, rule: Rule, stream: TextIO) -> None:
    page = Page(stream)
    page.line(marked(rule.severity, 9), f"{rule.title} [{rule_id}]", "bold")
    symptoms = [
        ": ".join(filter(None, [each.exception, each.message, each.pattern, *each.frames])) for each in rule.symptom
    ]
    rows = [
        ("Why", rule.explanation),
        ("When", " and ".join([*conditions(rule.when), *["its symptom is seen"] * rule.needs_symptom])),
        ("Unless", " and ".join(conditions(rule.unless or When()))),
        ("Needs", " and ".join(conditions(rule.reached or When()))),
        ("Doubt", " and ".join(conditions(rule.doubtful or When()))),
        *(("Sign", symptom) for symptom in symptoms),
        ("Rank", "after any other explanation of its symptom" * rule.last_resort),
        ("Basis", rule.basis),
        ("Probe", f"{rule.probe}, whose pass clears it" if rule.settled_by_probe else rule.probe),
    ]
    for label, text in rows:
        if text:
            page.line(f"  {label:<7}", text)
    fixes = finding_of(rule_id, rule, Environment(), rule.severity, "known", []).fixes
    write_fixes(page, Adviser(Environment(), Job(), {}).fixes(fixes), Environment())
    for source in rule.sources:
        page.line("  Source ", source)


def conditions(when: When) -> Iterator[str]:
    """Each in words."""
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
            yield f"{name} is {' or '.join(map(spell, alternatives(value)))}".replace(" is *", " is installed")
    yield from (f"{name} is absent" for name in when.absent)
    if when.imports:
        yield f"the job imports {' or '.join(alternatives(when.imports))}"
    if when.uses_trainer is not None:
        yield "the job uses transformers' Trainer" if when.uses_trainer else "the job has a training loop of its own"
    if when.any:
        yield "(" + "; or ".join(" and ".join(conditions(branch)) for branch in when.any) + ")"
