"""What the manual shows, and later releases must therefore keep, one name a line.

At a release, renew the list: `python -m tests.support.surface > tests/data/released/surface.txt`.
"""

import inspect
import re
import tempfile

from msgspec import inspect as types

import envdoctor
from envdoctor.facts import FACTS
from envdoctor.model.comparison import Comparison
from envdoctor.model.nodes import NodesReport
from envdoctor.model.plan import Plan
from envdoctor.model.rule import Rule
from envdoctor.pipeline.checks import BUILT_IN_IDS
from envdoctor.pipeline.project import Project
from envdoctor.prologue.hooks import NAMES
from envdoctor.rulebook.loader import load_rules
from envdoctor.rulebook.probe_specs import probe_specs
from tests.support.cli import run
from tests.support.manual import PAGES, ROOT

FORMATS = {
    "report": envdoctor.Report,
    "plan": Plan,
    "diff": Comparison,
    "nodes": NodesReport,
    "rule": Rule,
    "project": Project,
}
# Findings, probes, failures and conditions have the same keys wherever they stand, so those are listed only once.
_SHARED = (
    *("rule.unless", "rule.reached", "rule.doubtful", "report.probes.caveats", "report.probes.failed_once"),
    "nodes.findings.fixes",
    "nodes.together.probe",
    "plan.remaining",
    "plan.manual",
    "report.probes.experiment.cures",
)
_PROSE = "\n".join(text for page, text in PAGES.items() if page.name != "catalogue.md")
SHOWN = set(re.findall(r"[\w-]+", " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", _PROSE))))


def completions(line):
    """What a shell is offered at the end of this command line."""
    asked = {"_ENVDOCTOR_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": line.count(" ")}
    return run(cwd=tempfile.gettempdir(), **asked).stdout.split()


def commands():
    words = completions("envdoctor ")
    return ["envdoctor", *(f"envdoctor {word}" for word in words)] + [
        f"envdoctor rules {word}" for word in completions("envdoctor rules ")
    ]


def command_lines():
    for command in commands():
        yield from (f"{command} {option}" for option in completions(f"{command} --"))
    for option in ("--format", "--fail-on"):
        yield from (f"envdoctor check {option} {value}" for value in completions(f"envdoctor check {option} "))


def python_names():
    yield from envdoctor.__all__
    for function in (envdoctor.check, envdoctor.dry_run, envdoctor.explain, envdoctor.Report.exit_status):
        for place, parameter in enumerate(inspect.signature(function).parameters.values()):
            position = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"argument {place}"
            yield f"{function.__qualname__}: {position} {parameter.replace(annotation=parameter.empty)}"


def keys(kind, path, within=()):
    """Each key of a format by its path, and each value that a key is limited to."""
    if path in _SHARED:
        return
    if isinstance(kind, types.StructType):
        if kind.cls not in within and not (within and kind.cls in FORMATS.values()):
            for field in kind.fields:
                yield f"{path}.{field.encode_name}"
                yield from keys(field.type, f"{path}.{field.encode_name}", (*within, kind.cls))
    elif isinstance(kind, types.LiteralType):
        yield from (f"{path}={value}" for value in kind.values)
    else:
        inner = filter(None, (getattr(kind, name, None) for name in ("item_type", "value_type")))
        for member in (*inner, *getattr(kind, "types", ())):
            yield from keys(member, path, within)


def variables():
    """envdoctor's own environment variables, as its source names them."""
    sources = (path.read_text("utf-8") for path in (ROOT / "envdoctor").rglob("*.py"))
    return {name for source in sources for name in re.findall(r"\bENVDOCTOR_[A-Z_]+", source)}


def is_in_manual(entry):
    """Whether the manual shows each part of a key or a variable. Other kinds of entries are all in it or in --help."""
    kind, _, name = entry.partition(" ")
    if kind == "key" and not name.startswith("rule."):  # users write rules, so every key of theirs stays
        return set(re.split("[.=]", name)[1:]) <= SHOWN
    return kind != "variable" or name in SHOWN


def surface():
    parts = {
        "command": command_lines(),
        "python": python_names(),
        "key": (key for name, kind in FORMATS.items() for key in keys(types.type_info(kind), name)),
        "fact": [*FACTS, *(f"{key}={value}" for key, spec in FACTS.items() for value in spec.choices)],
        "probe": probe_specs(),
        "scheduler": NAMES,
        "variable": variables(),
        "id": [*BUILT_IN_IDS, *load_rules()],
    }
    return sorted({f"{part} {name}" for part, names in parts.items() for name in names})


if __name__ == "__main__":
    print(*filter(is_in_manual, surface()), sep="\n")
