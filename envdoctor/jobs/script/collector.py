"""Collects the arguments of a script's calls as settings."""

import ast
import builtins
import sys
from collections.abc import Callable, Iterable
from typing import Any

from envdoctor.frameworks import FRAMEWORKS
from envdoctor.jobs.script.options import Options, ancestry
from envdoctor.jobs.script.syntax import MORE, Call, ScriptTree
from envdoctor.libraries.table import Trait, modules_with
from envdoctor.model.settings import UNKNOWN, Key, Setting, Settings, flattened
from envdoctor.model.source import Source

# What these do to a model is either read here or changes no job fact. Any other package may do anything.
_KNOWN_PACKAGES = {
    *modules_with(Trait.CORE),
    *(module for framework in FRAMEWORKS if framework.script_api for module in framework.modules),
    *("evaluate", "tokenizers", "safetensors", "huggingface_hub", "numpy", "pandas", "sklearn", "tqdm", "yaml"),
    *("wandb", "mlflow", "trackio", "matplotlib", "torchinfo", "PIL", "fire", "sentence_transformers"),
    *sys.stdlib_module_names,
}


def agreed(values: Iterable[Any]) -> Any:
    """The value that all the alternatives have, or UNKNOWN."""
    rest = iter(values)
    first = next(rest)
    return first if first is UNKNOWN or all(each == first for each in rest) else UNKNOWN


def is_known_package(path: str) -> bool:
    return path.partition(".")[0] in _KNOWN_PACKAGES


class Gatherer:
    def __init__(self, source: ScriptTree, options: Options) -> None:
        self.source = source
        self.options = options
        self.settings: Settings = {}
        self.accepted: set[str] = set()  # the flags and config keys that reach a library as they are
        self.model = "model"  # the name of the one that is trained
        self.calls_by_node: dict[ast.AST, Call] = {call.node: call for call in source.calls}
        self.packages = {path.partition(".")[0] for path in (*source.imports.values(), *source.star_imports)}
        self._imported = set(source.imports.values())
        self._hides_names = not all(map(is_known_package, source.star_imports))

    def first(self, test: Callable[[Call], object]) -> Call | None:
        return next(filter(test, self.source.calls), None)

    def bases(self, path: str) -> list[str]:
        """The class that is named, or the imported ones that the script derives it from."""
        own = self.source.classes
        return [name for name in ancestry(self.source, path) if name not in own or name in self._imported]

    def is_foreign(self, path: str) -> bool:
        """Does it come from another of the user's modules, or from a package that envdoctor does not know?"""
        root = path.partition(".")[0]
        if root in self.packages:
            return not is_known_package(root)
        return self._hides_names and root == path and root not in self.source.origins and not hasattr(builtins, root)

    def put(self, key: Key, value: Any, node: ast.expr | None = None, *, assumed: bool = False) -> None:
        setting = Setting(value, Source("file", self.source.name, node.lineno if node else None), assumed=assumed)
        self.settings |= flattened(key, setting)

    def leave_open(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.settings.setdefault(key, Setting(UNKNOWN, Source("file", self.source.name)))

    def accept(self, keys: Iterable[str]) -> None:
        """Note that the script hands these settings of its command line or config on to a library."""
        self.accepted.update(keys := list(keys))
        if not self.options.parsed.complete:
            self.leave_open(keys)

    def take(
        self, calls: list[Call], keys: Iterable[str] | None, unseen: Iterable[str], *, assumed: bool = False
    ) -> None:
        """The arguments of a call; of several alternatives, those that they agree on."""
        given = [self.source.keywords(call.node) for call in calls]
        for key in {key: None for each in given for key in each if keys is None or key in keys}:
            values = (self.source.value(each[key]) if key in each else UNKNOWN for each in given)
            self.put(key, agreed(values), given[0].get(key), assumed=assumed)
        if any(MORE in each for each in given):
            self.leave_open(unseen)

    def alternatives(self, test: Callable[[Call], object]) -> list[Call]:
        """The first such call, as later ones reload or merge; but all that lie in branches if it does."""
        calls = list(filter(test, self.source.calls))
        return [call for call in calls if call.conditional] if calls and calls[0].conditional else calls[:1]
