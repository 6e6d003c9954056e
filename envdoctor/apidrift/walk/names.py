"""Looks up a dotted path as Python would, through aliases, star imports and base classes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from envdoctor.apidrift.model import ANY_KEYWORD, DYNAMIC, OPAQUE, STARS, Library, Offer, top

Libraries = Callable[[str], Library | None]  # by top-level module; None where nothing is known
_DEEPEST = 12
_MOST_BASES = 50


class Found(NamedTuple):
    module: str
    name: str = ""  # empty for the module itself
    offer: Offer = Offer()
    loaded: tuple[str, ...] = ()  # the modules that the look-up imports

    @property
    def node(self) -> str:
        return f"{self.module}:{self.name}" if self.name else self.module

    @property
    def is_class(self) -> bool:
        return self.offer.kind in ("class", "dataclass")


class Missing(NamedTuple):
    path: str
    evident: bool = True
    knowable: bool = True  # False where source would not show the name even if it were there


class Elsewhere(NamedTuple):
    """In a library of which nothing is known."""

    path: str


Answer = Found | Missing | Elsewhere


def look_up(libraries: Libraries, path: str, *, module: bool = False, depth: int = 0) -> Answer:
    first, *parts = path.split(".")
    if libraries(first) is None:
        return Elsewhere(path)
    found = Found(first, loaded=(first,))
    for index, part in enumerate(parts):
        if found.name:
            answer = member(libraries, found, part, depth) if found.is_class else Found(found.module, found.name)
        else:
            answer = _in_module(libraries, found.module, part, module or index < len(parts) - 1, depth)
        if isinstance(answer, Missing):
            return answer._replace(path=".".join([first, *parts[: index + 1]]))
        if isinstance(answer, Elsewhere):
            return Elsewhere(".".join([answer.path, *parts[index + 1 :]]))
        found = answer._replace(loaded=found.loaded + answer.loaded)
    return found


def _in_module(libraries: Libraries, module: str, name: str, submodule_first: bool, depth: int) -> Answer:
    library, path = libraries(top(module)), f"{module}.{name}"
    assert library is not None
    is_submodule = library.has_module(path)
    surface = None if is_submodule and submodule_first else library.surface(module)
    offer = None if surface is None else surface.get(name)
    if is_submodule and (offer is None or offer.kind == "value" or offer.targets == (path,)):
        return Found(path, loaded=(path,))
    if surface is None or depth > _DEEPEST or name.startswith("__"):
        return Found(module, name)
    if offer is None:
        return _among_stars(libraries, module, name, depth)
    if offer.kind not in ("alias", "lazy"):
        return Found(module, name, offer)
    answer = look_up(libraries, offer.targets[0], depth=depth + 1)
    if isinstance(answer, Missing):  # the module that makes the alias is to blame, and has a step that says so
        return Found(module, name)
    return answer._replace(loaded=()) if offer.kind == "alias" and isinstance(answer, Found) else answer


def _among_stars(libraries: Libraries, module: str, name: str, depth: int) -> Answer:
    library = libraries(top(module))
    surface = (library.surface(module) if library else None) or {}
    evident, knowable = DYNAMIC not in surface, OPAQUE not in surface
    for star in surface.get(STARS, Offer()).targets:
        answer: Answer = Missing(star, evident=False, knowable=False)
        if library and top(star) == top(module) and library.has_module(star) and library.surface(star) is not None:
            answer = _in_module(libraries, star, name, False, depth + 3)
        if not isinstance(answer, Missing):
            return answer._replace(loaded=()) if isinstance(answer, Found) else answer
        evident &= answer.evident
        # A library's public names are kept up in its stubs, whatever compiled module they come from.
        knowable &= answer.knowable or module == top(star)
    # The stubs and lists that tell of made-up names often leave the private ones out.
    return Missing(f"{module}.{name}", evident, knowable and (evident or not name.startswith("_")))


def lineage(libraries: Libraries, start: Found, depth: int = 0) -> Iterator[Answer]:
    """A class and its bases, nearest first, each once."""
    seen: set[str] = set()
    queue: list[tuple[Answer, int]] = [(start, depth)]
    while queue:
        answer, level = queue.pop()
        if not isinstance(answer, Found) or not answer.is_class:
            yield answer
        elif answer.node not in seen:
            seen.add(answer.node)
            yield answer
            for base in reversed(answer.offer.targets):
                is_near = level <= _DEEPEST and len(seen) <= _MOST_BASES
                queue.append((look_up(libraries, base, depth=level + 1) if is_near else Missing(base), level + 1))


def own_member(libraries: Libraries, owner: Found, name: str) -> Found | None:
    library = libraries(top(owner.module))
    offer = (library and library.surface(owner.module) or {}).get(f"{owner.name}.{name}")  # noqa: RUF021
    return Found(owner.module, f"{owner.name}.{name}", offer) if offer else None


def member(libraries: Libraries, owner: Found, name: str, depth: int = 0, *, inherited: bool = False) -> Answer:
    """A member is never evidently missing: the object may be of a subclass, or be given more from outside."""
    outside: list[Elsewhere] = []
    for each in list(lineage(libraries, owner, depth))[inherited:]:
        if isinstance(each, Elsewhere):
            outside.append(each)
        elif isinstance(each, Missing) or not each.is_class:
            return Found(owner.module, f"{owner.name}.{name}")
        elif found := own_member(libraries, each, name) or own_member(libraries, each, DYNAMIC):
            return found if found.name.endswith(f".{name}") else Found(found.module, found.name)
    if name.startswith("__") and not outside:  # object, or a decorator, supplies it
        return Found(owner.module, f"{owner.name}.{name}")
    if len(outside) == 1:
        return Elsewhere(f"{outside[0].path}.{name}")
    return Found(owner.module, f"{owner.name}.{name}") if outside else Missing(f"{owner.node}.{name}", evident=False)


def keywords(libraries: Libraries, callee: Found) -> set[str]:
    """The keyword arguments that a function or class takes, with ANY_KEYWORD where it may take more."""
    if callee.offer.kind == "function":
        return set(callee.offer.keywords)
    accepted: set[str] = set()
    for each in lineage(libraries, callee):
        if not isinstance(each, Found) or not each.is_class or own_member(libraries, each, "__new__"):
            return accepted | {ANY_KEYWORD}
        if each.offer.kind == "dataclass":
            accepted.update(each.offer.keywords)
        if initialiser := own_member(libraries, each, "__init__"):
            return accepted | keywords(libraries, initialiser)
    return accepted or {ANY_KEYWORD}
