"""The state of reading one module or function: its variables, the guard of the present line, the steps so far."""

import ast
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

from envdoctor.apidrift.extract.values import Test, Value
from envdoctor.apidrift.guards import UNDECIDED, Guard, all_of, assuming, negated
from envdoctor.apidrift.model import Step, StepKind, top
from envdoctor.apidrift.walk.names import Answer, Found
from envdoctor.libraries.layout import STANDARD_LIBRARY

_ABOUT_VERSIONS = re.compile(
    r"version|^(?:signature|getfullargspec|fields|__dataclass_fields__|hasattr)$", re.IGNORECASE
)


class Owner(Protocol):
    """The library that is being read."""

    name: str
    is_script: bool  # a user's: its steps carry line numbers
    hopeful: bool  # also take the steps that only may be reached

    def look_up(self, path: str, *, module: bool = False) -> Answer: ...

    def member(self, path: str, name: str, *, inherited: bool = False) -> Answer: ...

    def variable(self, found: Found) -> Value: ...

    def result(self, found: Found, arguments: tuple[Value, ...], keywords: Mapping[str, Value]) -> "Outcome | None":
        """None unless the function is one of the small ones that test what is installed."""


Outcome = tuple[Value, tuple[Step, ...]]


class Scope:
    def __init__(self, owner: Owner, module: str, package: str, outer: Mapping[str, Value] | None = None) -> None:
        self.owner, self.module, self.package = owner, module, package
        self.variables: ChainMap[str, Value] = ChainMap({}, outer or {})  # type: ignore[arg-type]
        self.guard: Guard = True
        self.line = 0
        self.steps: dict[Step, None] = {}
        self.failures: list[Guard] | None = None  # inside a `try` that swallows errors: when its body fails

    @property
    def reached(self) -> bool:
        return assuming(self.guard, self.owner.hopeful) is not False

    @contextmanager
    def under(self, guard: Guard) -> Iterator[None]:
        before = self.guard
        self.guard = all_of(before, guard)
        try:
            yield
        finally:
            self.guard = before

    def is_about_versions(self, node: ast.expr) -> bool:
        """Scripts test versions in more ways than can be worked out, and what they guard so must not be blamed."""
        parts = ast.walk(node) if self.owner.is_script else ()
        words = {getattr(part, "id", None) or getattr(part, "attr", "") for part in parts}
        return any(_ABOUT_VERSIONS.search(word) or self.variables.get(word) == Test(UNDECIDED) for word in words)

    def is_foreign(self, path: str) -> bool:
        first = top(path)
        return first != self.owner.name and first not in STANDARD_LIBRARY and not first.startswith("<")

    def take(self, kind: StepKind, target: str, keyword: str = "", guard: Guard = True) -> None:
        guard = all_of(self.guard, guard)
        if self.failures is None:
            if (sure := assuming(guard, self.owner.hopeful)) is not False:
                self.steps[Step(kind, target, sure, keyword, self.line * self.owner.is_script)] = None
        elif kind == "refusal":
            self.failures.append(guard)
        elif kind in ("module", "import", "attribute"):
            self.failures.append(all_of(guard, negated(f"@{target}" if "." in target else target)))
