"""The libraries of one environment together: does a guard hold, and does a step fail?"""

import re
from collections.abc import Callable, Mapping
from functools import cache, partial

from envdoctor.apidrift.guards import UNDECIDED, reasons
from envdoctor.apidrift.model import ANY_KEYWORD, DYNAMIC, Step, top
from envdoctor.apidrift.walk.names import Answer, Found, Libraries, Missing, keywords, look_up
from envdoctor.libraries.layout import STANDARD_LIBRARY, layout
from envdoctor.model.environment import Environment
from envdoctor.model.versions import Placement, place

_BOUND = re.compile(r"([\w.]+)([<>=!].*)")


def split_atom(atom: str) -> tuple[str, str]:
    """The top-level module that an atom is about, and its range of versions if it has one."""
    match = _BOUND.fullmatch(atom := atom.lstrip("!@"))
    return (top(match[1]), match[2]) if match else (top(atom), "")


def version_of(module: str, environment: Environment) -> str | None:
    return environment.python if module == "python" else environment.packages.get(layout().distribution_of(module))


class Stack:
    def __init__(
        self,
        libraries: Libraries,
        version: Callable[[str], str | None],
        present: Callable[[str], bool | None],
        facts: Mapping[str, str],
        job_imports: Callable[[str], bool | None] = lambda _: True,
    ) -> None:
        """The first three functions take a top-level module, the last a distribution. None stands for unknown."""
        self.job_imports = job_imports
        self.libraries, self.version, self.present, self.facts = cache(libraries), version, cache(present), facts
        self.look_up = cache(self._look_up)
        self.keywords = cache(partial(keywords, self.libraries))
        self._truth = cache(self._truth_of)

    def reasons(self, step: Step) -> tuple[str, ...] | None:
        """The atoms by which the step is taken, or None if it is not."""
        return reasons(step.guard, self._expected)

    def failure(self, step: Step) -> Missing | None:
        """What another library lacks for the step."""
        provider = top(step.target)
        if self.present(provider) is False:
            return Missing(provider)
        answer = self.look_up(step.target, step.kind == "module")
        if step.kind == "module" and isinstance(answer, Missing):
            return answer._replace(evident=True)
        if step.seen and step.kind == "attribute" and step.target.split(".")[-2][:1].isupper():
            spelled_out = isinstance(answer, Found) and not answer.name.endswith(DYNAMIC)
            return None if spelled_out else Missing(step.target)
        if step.kind != "keyword" or not isinstance(answer, Found):
            return answer if isinstance(answer, Missing) else None
        if answer.offer.kind == "value" or not answer.name:
            return Missing(step.target) if step.seen else None
        refused = self.keywords(answer).isdisjoint((step.keyword, *[ANY_KEYWORD] * (not step.seen)))
        return Missing(f"{step.target}({step.keyword}=)") if refused else None

    def _look_up(self, path: str, module: bool) -> Answer:
        answer = look_up(self.libraries, path, module=module)
        is_unlisted = isinstance(answer, Missing) and answer.path in layout().unlisted
        return Missing(path, evident=False, knowable=False) if is_unlisted else answer

    def is_certain(self, atom: str) -> bool:
        truth = self._truth(atom.lstrip("!"))
        module, bounds = split_atom(atom)
        if truth is None and self.present(module) is None and module in layout().usual and not bounds:
            return not atom.startswith("!")
        if truth is None and atom.startswith("job:", 1):  # a fact that nobody gave is at its default
            return True
        return truth is (not atom.startswith("!"))

    def _expected(self, atom: str) -> bool:
        """A package that a partial paste does not list is taken to be absent, unless nearly everybody has it."""
        if atom.endswith(UNDECIDED):
            return False
        module, bounds = split_atom(atom)
        unlisted = self.present(module) is None and module not in layout().usual
        return self.is_certain(atom) or (atom.startswith("!") and unlisted and not bounds)

    def _truth_of(self, atom: str) -> bool | None:
        if atom.startswith("job:"):
            key, _, value = atom.removeprefix("job:").partition("=")
            return self.facts[key] == value if key in self.facts else None
        module, bounds = split_atom(atom)
        present = module == "python" or module in STANDARD_LIBRARY or self.present(module)
        if not present:
            return present
        if bounds:
            return {Placement.INSIDE: True, Placement.OUTSIDE: False}.get(place(self.version(module), bounds))
        if "." not in atom:
            return True
        answer = self.look_up(atom.lstrip("@"), False)
        return not isinstance(answer, Missing) or (False if answer.evident else None)
