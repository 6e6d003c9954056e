"""Lists the record's claims about a release: everything that it lacks and some other release has."""

from collections.abc import Iterator
from functools import cache

from envdoctor.apidrift.model import ANY_KEYWORD, STAR_IMPORTS, ApiUse, UseKind
from envdoctor.apidrift.record.releases import History, history
from envdoctor.apidrift.record.stack import recorded_stack
from envdoctor.libraries.layout import FATAL_FROM_PRETRAINED_KEYWORDS, FROM_PRETRAINED, layout
from envdoctor.model.environment import Environment


def claims(library: str, packages: dict[str, str]) -> Iterator[str]:
    """Yields each claim as `KIND PATH [KEYWORD]`. `packages` has all installed versions, for what classes inherit."""
    record = history(library)
    assert record is not None and record.positions(packages[layout().distribution_of(library)])
    stack = recorded_stack(Environment(packages=packages), {})

    def lacks(kind: UseKind, path: str, keyword: str = "", *, ignore_kwargs: bool = False) -> bool:
        missing = stack.failure(ApiUse(kind, path, keyword=keyword, ignore_kwargs=ignore_kwargs))
        return missing is not None and missing.knowable

    for module in record.index.modules:
        if module.endswith("__main__") or not all(part.isidentifier() for part in module.split(".")):
            continue
        if lacks("module", module):
            yield f"module {module}"
            continue
        for name, keywords in _names_in_any_release(record, module).items():
            path, owner = f"{module}.{name}", f"{module}.{name}".rpartition(".")[0]
            if "." in name and stack.failure(ApiUse("import", owner)):
                continue
            if lacks("import", path):
                yield f"member {path}" if "." in name else f"name {path}"
            else:
                callee = path.removesuffix(".__init__")
                yield from (f"keyword {callee} {keyword}" for keyword in keywords if lacks("keyword", callee, keyword))
    for keyword in FATAL_FROM_PRETRAINED_KEYWORDS:
        if library == "transformers" and lacks("keyword", FROM_PRETRAINED, keyword, ignore_kwargs=True):
            yield f"loader {FROM_PRETRAINED} {keyword}"


@cache
def _names_in_any_release(record: History, module: str) -> dict[str, list[str]]:
    """Returns the names that any release has in a module, also through star imports, each with its keywords."""
    found: dict[str, set[str]] = {}
    visited, queue = set(), [module]
    while queue:
        if (source := queue.pop()) in visited:
            continue
        visited.add(source)
        for name, variants in record.module_symbols(source).variants.items():
            symbols = [symbol for _, symbol in variants]
            if name == STAR_IMPORTS:
                queue += [target for symbol in symbols for target in symbol.targets if target in record.index.modules]
            elif source == module:
                found.setdefault(name, set()).update(keyword for symbol in symbols for keyword in symbol.keywords)
            elif "." not in name:
                found.setdefault(name, set())
    return {name: sorted(keywords - {ANY_KEYWORD}) for name, keywords in found.items() if not name[:1].isdigit()}
