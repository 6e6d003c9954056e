"""Writes docs/catalogue.md from the shipped rules: python -m tools.catalogue"""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from textwrap import shorten

from envdoctor.model.rule import Rule
from envdoctor.render.markdown import escaped
from envdoctor.render.rules import conditions
from envdoctor.rulebook.loader import load_rules

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "catalogue.md"
_BRIEF = 110  # characters of conditions


def page() -> str:
    return "\n".join(_lines()) + "\n"


def _lines() -> Iterator[str]:
    rules = load_rules()
    files = sorted(path for path in ROOT.glob("rules/*/*.toml") if path.parent.name != "data")
    folders = {name: list(paths) for name, paths in groupby(files, key=lambda path: path.parent.name)}
    foreseeing = sum(not rule.needs_symptom for rule in rules.values())
    yield from (
        "# Rule catalogue",
        "",
        f"There are {len(rules)} rules, and {foreseeing} of them foresee a failure from versions, hardware and job.",
        "The others, marked *symptom*, explain one that a log or a probe shows.",
        "Conditions are cut short here and exceptions left out: `envdoctor rules show ID` gives all, with the fixes.",
        "[Adding a rule](rules.md) describes the format, and `python -m tools.catalogue` writes this page.",
        "",
        ", ".join(f"[{name}](#{name}) ({len(paths)})" for name, paths in folders.items()),
    )
    for name, paths in folders.items():
        yield from ("", f"## {name}", "", "| Rule | Severity | Problem | When | Basis | Source |", "| --- " * 6 + "|")
        yield from (_row(path, rules[path.stem]) for path in paths)


def _row(path: Path, rule: Rule) -> str:
    brief = shorten(", ".join(conditions(rule.when)).replace(" is ", " "), _BRIEF, placeholder=" …")
    cells = (
        f"[{path.stem}](../{path.relative_to(ROOT).as_posix()})",
        rule.severity,
        escaped(rule.title),
        ", ".join(filter(None, ["*symptom*" if rule.needs_symptom else "", escaped(brief)])),
        rule.basis,
        "".join(map(_source, rule.sources[:1])),
    )
    return f"| {' | '.join(cells)} |"


def _source(source: str) -> str:
    address = re.fullmatch(r"https://(?:github\.com/[^/]+/)?([^/]+)[^\s|<>()]*", source)
    return f"[{escaped(address[1])}]({source})" if address else escaped(source)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
