"""All that the record says a release lacks, of what some other release has."""

from collections.abc import Iterator
from functools import cache

from envdoctor.apidrift.model import ANY_KEYWORD, STARS, Step, StepKind
from envdoctor.apidrift.record.releases import History, history
from envdoctor.apidrift.record.stack import recorded_stack
from envdoctor.libraries.layout import FATAL_TO_A_LOADER, LOADER, layout
from envdoctor.model.environment import Environment


def claims(library: str, packages: dict[str, str]) -> Iterator[str]:
    """Each is `KIND PATH [KEYWORD]`. `packages` has all installed versions, for what classes inherit."""
    known = history(library)
    assert known is not None and known.positions(packages[layout().distribution_of(library)])
    stack = recorded_stack(Environment(packages=packages), {})

    def lacks(kind: StepKind, path: str, keyword: str = "", *, seen: bool = False) -> bool:
        missing = stack.failure(Step(kind, path, keyword=keyword, seen=seen))
        return missing is not None and missing.knowable

    for module in known.index.modules:
        if module.endswith("__main__") or not all(part.isidentifier() for part in module.split(".")):
            continue
        if lacks("module", module):
            yield f"module {module}"
            continue
        for name, keywords in _ever_in(known, module).items():
            path, owner = f"{module}.{name}", f"{module}.{name}".rpartition(".")[0]
            if "." in name and stack.failure(Step("import", owner)):
                continue
            if lacks("import", path):
                yield f"member {path}" if "." in name else f"name {path}"
            else:
                callee = path.removesuffix(".__init__")
                yield from (f"keyword {callee} {each}" for each in keywords if lacks("keyword", callee, each))
    for keyword in FATAL_TO_A_LOADER if library == "transformers" else ():
        if lacks("keyword", LOADER, keyword, seen=True):
            yield f"loader {LOADER} {keyword}"


@cache
def _ever_in(known: History, module: str) -> dict[str, list[str]]:
    """The names that any release has in a module, also through its star imports, each with its keywords."""
    found: dict[str, set[str]] = {}
    seen, queue = set(), [module]
    while queue:
        if (source := queue.pop()) in seen:
            continue
        seen.add(source)
        for name, variants in known.names(source).offers.items():
            if name == STARS:
                queue += [target for _, offer in variants for target in offer.targets if target in known.index.modules]
            elif source == module or "." not in name:
                keywords = (each for _, offer in variants for each in offer.keywords) if source == module else ()
                found.setdefault(name, set()).update(keywords)
    return {name: sorted(each - {ANY_KEYWORD}) for name, each in found.items() if not name[:1].isdigit()}
