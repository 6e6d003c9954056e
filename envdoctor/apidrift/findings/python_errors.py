"""The errors that Python gives for a break between libraries, in both directions: from a message, and to one."""

import re
from collections.abc import Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement

from envdoctor.apidrift.findings import messages as words
from envdoctor.apidrift.model import Break, Step, top
from envdoctor.apidrift.record.releases import history, recorded_libraries
from envdoctor.libraries.layout import FATAL_TO_A_LOADER, LOADER, layout
from envdoctor.model.failure import Failure
from envdoctor.model.ids import DEPENDENCY_MISSING, KEYWORD_UNKNOWN

_PATH, _QUOTE = r"\w+(?:\.\w+){0,12}", "['\"‘’`]?"  # noqa: RUF001 - pasted text has curly quotes
_NO_NAME = re.compile(rf"cannot import name {_QUOTE}(\w+){_QUOTE} from {_QUOTE}({_PATH})")
_NO_NAME_ANYWHERE = re.compile(rf"cannot import name {_QUOTE}(\w+)\b(?!{_QUOTE} from)")
_NO_MODULE = re.compile(rf"No module named {_QUOTE}({_PATH})|No package metadata was found for ([\w-]+)")
_NO_ATTRIBUTE = re.compile(rf"module {_QUOTE}({_PATH}){_QUOTE} has no attribute {_QUOTE}(\w+)")
_REMOVED_FROM_NUMPY = re.compile(r"`np\.(\w+)` was removed in the NumPy")
_NO_MEMBER = re.compile(rf"(?:type object {_QUOTE}(\w+){_QUOTE}|\b(\w+){_QUOTE} object) has no attribute {_QUOTE}(\w+)")
_NO_KEYWORD = re.compile(rf"\b(?:(\w+)\.)?(\w+)\(\) got an unexpected keyword argument {_QUOTE}(\w+)")
_MODEL = re.compile(r"\w+(?:For[A-Z]\w+|Model)")
# Where a name is looked for when a message gives no module, the likeliest first.
_SEARCH_ORDER = (
    "transformers",
    "accelerate",
    "peft",
    "trl",
    "huggingface_hub",
    "datasets",
    "bitsandbytes",
    "tokenizers",
)
_MOST_HOMES = 12

_RANGE = r"(?:[<>=!]=?\d[\w.]*,?){1,8}"
_LEAST = r"v?(?P<least>\d[\d.]*\d)"
# Each gives a package and a range, or the least version.
_DEMANDS = [
    re.compile(pattern)
    for pattern in (
        rf"\b(?P<name>[\w-]+)(?P<range>{_RANGE}) is required\b",
        rf"\b(?:requires?|install(?: -U| --upgrade)?) [`'\"]?(?P<name>[\w-]+)(?P<range>{_RANGE})",
        rf"incompatible version of (?P<name>[\w-]+)\. Found version \S+ but only versions? above {_LEAST}",
        rf"\b(?P<name>[\w-]+)`? (?:version )?(?:>=|≥) ?{_LEAST}`? is (?:required|needed)",
        rf"\b[Rr]equires? `?(?P<name>[\w-]+)`? (?:version )?(?:>=|≥) ?`?{_LEAST}",
        rf"version of (?P<name>[\w-]+) you are using is not compatible.{{0,60}}greater than {_LEAST}",
        rf"incompatible (?P<name>Protobuf) Gencode.{{0,300}}gencode {_LEAST} runtime",
        rf"\b[Uu]p(?:grade|date) (?:to |your )?`?(?P<name>[\w-]+)`? (?:to )?(?:version |at least |>= ?){{1,3}}{_LEAST}",
        rf"\b(?P<name>[\w-]+)`? (?:version )?(?:must|should|needs to) be (?:>= ?|at least ){_LEAST}",
        rf"\b(?:[Rr]equires?|install|upgrade to) `?(?P<name>[\w-]+)`? (?:version )?{_LEAST}"
        r" or (?:high|lat|new|great)er",
        rf"\b(?:[Rr]equires?|needs?) at least `?(?P<name>[\w-]+)`? (?:version )?{_LEAST}",
    )
]


def demands_in(message: str) -> Iterator[Requirement]:
    """The versions that a message asks for."""
    for match in filter(None, (pattern.search(message) for pattern in _DEMANDS)):
        bounds = match.groupdict().get("range") or f">={match['least']}"
        with suppress(InvalidRequirement):
            yield Requirement(match["name"] + bounds.rstrip(",."))


def steps_behind(message: str) -> Iterator[Step]:
    """The steps that could have failed with a message, the likeliest first."""
    if match := _NO_NAME.search(message):
        yield Step("import", f"{match[2]}.{match[1]}")
    elif match := _NO_NAME_ANYWHERE.search(message):
        yield from (Step("import", target) for target in _imported_as(match[1]))
    elif match := _NO_MODULE.search(message):
        yield Step("module", match[1] or layout().module_of(match[2]))
    elif match := _NO_ATTRIBUTE.search(message):
        yield Step("attribute", f"{match[1]}.{match[2]}")
    elif match := _REMOVED_FROM_NUMPY.search(message):
        yield Step("attribute", f"numpy.{match[1]}")
    elif match := _NO_MEMBER.search(message):
        yield from (Step("attribute", f"{home}.{match[3]}", seen=True) for home in _homes(match[1] or match[2]))
    elif match := _NO_KEYWORD.search(message):
        owner, function, keyword = match.groups()
        if function == "__init__" and keyword in FATAL_TO_A_LOADER and _MODEL.fullmatch(owner or ""):
            yield Step("keyword", LOADER, keyword=keyword, seen=True)
        elif owner:
            method = f".{function}" * (function != "__init__")
            yield from (Step("keyword", home + method, keyword=keyword, seen=True) for home in _homes(owner))
        else:  # before Python 3.10 the message names no class
            yield from (
                Step("keyword", path, keyword=keyword, seen=True)
                for path in sorted(_takers(function, keyword), key=_is_inner)
            )


def _libraries() -> list[str]:
    return [*(name for name in _SEARCH_ORDER if history(name)), *sorted(recorded_libraries().difference(_SEARCH_ORDER))]


def _imported_as(name: str) -> dict[str, None]:
    histories = filter(None, map(history, sorted(layout().followed)))
    nodes = (
        (known, node) for known in histories for node, raw in known.nodes.items() if f'.{name}"'.encode() in bytes(raw)
    )
    steps = (step for known, node in nodes for _, step in known.steps(node))
    return {step.target: None for step in steps if step.kind == "import" and step.target.endswith(f".{name}")}


def _homes(name: str) -> Iterator[str]:
    """The paths of a class, by its library's own short name for it first, since modules get renamed."""
    # Other libraries merely import what one of them offers at its top.
    owners = [
        library for library in _libraries() if (known := history(library)) and name in known.names(library).offers
    ]
    for library in owners or _libraries():
        known = history(library)
        modules = (
            [module for module in known.modules_mentioning(name) if name in known.names(module).offers] if known else []
        )
        yield from (f"{module}.{name}" for module in sorted(modules, key=len)[:_MOST_HOMES])


def _is_inner(path: str) -> bool:
    """Is it other than a config, a trainer or the like, which people make themselves?"""
    return not path.endswith(("Config", "Arguments", "Trainer", "Accelerator"))


def _takers(function: str, keyword: str) -> Iterator[str]:
    for library in _libraries():
        known = history(library)
        for module in known.modules_mentioning(keyword) if known else ():
            for name, variants in known.names(module).offers.items() if known else ():
                taking = [offer.kind for _, offer in variants if keyword in offer.keywords]
                if taking and function == ("__init__" if "dataclass" in taking else name.rpartition(".")[2]):
                    yield f"{module}.{name.removesuffix('.__init__')}"


def expected_failure(found: Break) -> Failure:
    """What the job would stop with, so that a rule about the same thing can be recognised by its symptom."""
    owner, _, name = found.missing.partition("(")[0].rpartition(".")
    holder = owner.rpartition(".")[2]
    if words.finding_id(found) == DEPENDENCY_MISSING or found.step.kind == "module":
        return Failure("ModuleNotFoundError", f"No module named '{found.missing.lstrip('!')}'")
    if words.finding_id(found) == KEYWORD_UNKNOWN:
        callee = f"{name}.__init__" if name[:1].isupper() else f"{holder}.{name}"
        return Failure("TypeError", f"{callee}() got an unexpected keyword argument '{found.step.keyword}'")
    if found.step.kind == "import":
        return Failure("ImportError", f"cannot import name '{name}' from '{owner}'")
    if found.step.kind == "refusal":
        return Failure(found.step.target, f"{top(found.node)} requires {found.provider}{words.demanded(found)}")
    subject = f"'{holder}' object" if holder[:1].isupper() else f"module '{owner}'"
    return Failure("AttributeError", f"{subject} has no attribute '{name}'")
