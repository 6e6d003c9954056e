"""The keywords that a callee on record takes, and the one that a misspelling stands for."""

from collections.abc import Set

from envdoctor.apidrift.record.releases import history
from envdoctor.apidrift.record.stack import recorded_stack
from envdoctor.apidrift.walk.names import Found
from envdoctor.apidrift.walk.stack import Stack, version_of
from envdoctor.libraries.layout import layout
from envdoctor.model.environment import Environment

_ALIKE = 0.86  # one wrong letter in eight


def stack_on_record(module: str, environment: Environment) -> Stack:
    """With the newest release of a library, and of those it builds on, in place of one that is not on record."""
    instead = {}
    for each in ("trl", "transformers") if module == "trl" else (module,):
        if (known := history(each)) and not known.positions(version_of(each, environment)):
            instead[each] = len(known.versions) - 1
    return recorded_stack(environment, {}, instead)


def accepted(stack: Stack, callee: str) -> set[str]:
    found = stack.look_up(callee, False)
    is_callable = isinstance(found, Found) and found.name and found.offer.kind != "value"
    return stack.keywords(found) if isinstance(found, Found) and is_callable else set()


def meant(keyword: str, taken: Set[str]) -> str | None:
    """The nearest of the keywords that are taken, and of their former names."""
    import difflib

    former = {old for old, new in layout().renamed.items() if new.partition("=")[0] in taken}
    return next(iter(difflib.get_close_matches(keyword.lower(), sorted(taken | former), n=1, cutoff=_ALIKE)), None)
