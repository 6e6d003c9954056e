"""A break between two libraries, in words."""

from envdoctor.apidrift.findings.ranges import Span
from envdoctor.apidrift.model import SCRIPT, Break
from envdoctor.apidrift.walk.stack import split_atom, version_of
from envdoctor.libraries.layout import layout
from envdoctor.model.environment import Environment
from envdoctor.model.ids import DEPENDENCY_MISSING, KEYWORD_UNKNOWN, NAME_MISSING, VERSION_REFUSED

_EXPLANATIONS = {
    NAME_MISSING: "Their declared requirements allow this pair, but one uses a name that the other lacks.",
    KEYWORD_UNKNOWN: "The call passes a keyword argument that the installed function does not take: a TypeError.",
    VERSION_REFUSED: "It checks that version itself as it runs, and raises an error. `pip check` may not show this.",
    DEPENDENCY_MISSING: "Its code needs that package, whether or not it says so to pip.",
}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


def explanation(found: Break) -> str:
    if found.consumer == SCRIPT and finding_id(found) == NAME_MISSING:
        return "The code was written for another release of that library."
    return _EXPLANATIONS[finding_id(found)]


def finding_id(found: Break) -> str:
    if found.missing.lstrip("!") == found.provider:
        return DEPENDENCY_MISSING
    if found.step.kind == "refusal":
        return VERSION_REFUSED
    return KEYWORD_UNKNOWN if found.missing.endswith("=)") else NAME_MISSING


def named(module: str, environment: Environment) -> str:
    return " ".join(filter(None, [layout().distribution_of(module), version_of(module, environment)]))


def demanded(found: Break) -> str:
    """The range of versions that a refusal leaves."""
    bounds = split_atom(found.missing)[1]
    sign = bounds[: 1 + (bounds[1:2] == "=")]
    return bounds if found.missing.startswith("!") else _OPPOSITE[sign] + bounds.removeprefix(sign)


def what_it_does(found: Break) -> str:
    """Ends with the provider, so that a clause about that can follow."""
    provider = layout().distribution_of(found.provider)
    owner, _, name = found.missing.partition("(")[0].rpartition(".")
    if finding_id(found) == KEYWORD_UNKNOWN:
        callee = f"{owner.rpartition('.')[2]}.{name}" if owner.rpartition(".")[2][:1].isupper() else name
        return f"passes {found.step.keyword}= to {callee} of {provider}"
    if found.step.kind == "module" or (found.step.kind == "import" and found.missing != found.step.target):
        return f"imports {found.missing}, a module of {provider}"
    if found.step.kind == "import":
        return f"imports {name} from {provider if owner == found.provider else owner}"
    return f"uses {found.missing.partition('.')[2]} of {provider}"


def subjects(found: Break, span: Span | None, environment: Environment) -> tuple[str, ...]:
    """Who needs what. With a known range of releases that have it, every release outside that range fails alike."""
    consumer = found.node.partition(":")[2] if found.consumer == SCRIPT else named(found.consumer, environment)
    if finding_id(found) == DEPENDENCY_MISSING:
        return consumer, found.provider
    if finding_id(found) == VERSION_REFUSED:
        return consumer, named(found.provider, environment), demanded(found)
    if span is None:
        return consumer, found.missing, named(found.provider, environment)
    return consumer, found.missing, span.module, f">={span.first}" if span.upward else f"<{span.end}"


def title(found: Break, span: Span | None, environment: Environment) -> str:
    who = found.node.partition(":")[2] if found.consumer == SCRIPT else named(found.consumer, environment)
    provider, kind = layout().distribution_of(found.provider), finding_id(found)
    if kind == DEPENDENCY_MISSING:
        needed = found.provider if found.provider in layout().only_in else provider
        return f"{who} needs {needed}, which is not installed"
    if kind == VERSION_REFUSED:
        return f"{who} refuses {named(found.provider, environment)}: it wants {provider}{demanded(found)}"
    if span is None:
        return f"{who} {what_it_does(found)}, but {named(found.provider, environment)} lacks it"
    subject = "which" if span.module == found.provider else f"but {span.name}"
    if span.upward:
        return f"{who} {what_it_does(found)}, {subject} has it only from {span.first}"
    return f"{who} {what_it_does(found)}, {subject} dropped it in {span.end}"


def place_of(found: Break) -> str:
    module, _, function = found.node.partition(":")
    if found.consumer == SCRIPT:
        if found.step.cell:
            return f"{function}, cell {found.step.cell}, line {found.step.line}"
        return f"{function}, line {found.step.line}" if found.step.line else function
    return f"{function} in {module}" if function else module
