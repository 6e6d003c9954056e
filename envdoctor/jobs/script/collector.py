"""The collector into which the readers of a script put the settings that they find."""

import ast
import builtins
import sys
from collections.abc import Callable, Collection, Iterable
from typing import Any

from envdoctor.frameworks import FRAMEWORKS
from envdoctor.jobs.script.options import ScriptOptions, ancestry
from envdoctor.jobs.script.syntax import UNSEEN, Call, ScriptTree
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


def common_value(values: Iterable[Any]) -> Any:
    """The value that all the alternatives have, or UNKNOWN."""
    rest = iter(values)
    first = next(rest)
    return first if first is UNKNOWN or all(value == first for value in rest) else UNKNOWN


def is_known_package(path: str) -> bool:
    """Whether a dotted name lies in a package whose effect on a job is known."""
    return path.partition(".")[0] in _KNOWN_PACKAGES


class ScriptCollector:
    """One script as it is being read: its syntax tree, its options, and the settings found so far."""

    def __init__(self, tree: ScriptTree, options: ScriptOptions) -> None:
        self.tree = tree
        self.options = options
        self.settings: Settings = {}
        self.forwarded: set[str] = set()  # the flags and config keys that reach a library unchanged
        self.model_variable = "model"  # holds the model that is trained
        self.calls_by_node: dict[ast.AST, Call] = {call.node: call for call in tree.calls}
        self.packages = {path.partition(".")[0] for path in (*tree.imports.values(), *tree.star_imports)}
        self._imported = set(tree.imports.values())
        self._has_foreign_star_import = not all(map(is_known_package, tree.star_imports))

    def first_call(self, test: Callable[[Call], object]) -> Call | None:
        return next(filter(test, self.tree.calls), None)

    def alternatives(self, test: Callable[[Call], object]) -> list[Call]:
        """The calls that pass a test and may be the one that counts.

        That is the first, since later ones reload or merge. If the first lies in a branch, it is all that do.
        """
        calls = list(filter(test, self.tree.calls))
        if calls and calls[0].conditional:
            return [call for call in calls if call.conditional]
        return calls[:1]

    def imported_bases(self, path: str) -> list[str]:
        """The class that is named, or the imported ones from which the script derives it."""
        own_classes = self.tree.classes
        return [name for name in ancestry(self.tree, path) if name not in own_classes or name in self._imported]

    def is_foreign(self, path: str) -> bool:
        """Whether a name comes from another of the user's modules, or from a package that envdoctor does not know."""
        root = path.partition(".")[0]
        if root in self.packages:
            return not is_known_package(root)
        is_undefined = root == path and root not in self.tree.origins and not hasattr(builtins, root)
        return is_undefined and self._has_foreign_star_import

    def has_foreign_base(self, path: str) -> bool:
        """Whether a class is foreign, or derived from one that is."""
        return any(map(self.is_foreign, self.imported_bases(path)))

    def put(self, key: Key, value: Any, node: ast.expr | None = None, *, assumed: bool = False) -> None:
        """Record a setting, at the line of a node if one is given."""
        source = Source("file", self.tree.name, node.lineno if node else None)
        self.settings |= flattened(key, Setting(value, source, assumed=assumed))

    def put_default(self, key: Key, value: Any) -> None:
        """Record a setting, unless it has a value already."""
        self.settings.setdefault(key, Setting(value, Source("file", self.tree.name)))

    def leave_open(self, *keys: Key) -> None:
        """Record that those of these settings that have no value yet may have any."""
        for key in keys:
            self.put_default(key, UNKNOWN)

    def forward(self, *keys: str) -> None:
        """Record that the script passes these settings of its command line or config on to a library."""
        self.forwarded.update(keys)
        if not self.options.parsed.complete:
            self.leave_open(*keys)

    def put_arguments(
        self,
        calls: list[Call],
        keys: Collection[str] | None = None,
        *,
        open_if_unseen: Iterable[str] = (),
        assumed: bool = False,
    ) -> None:
        """Record a call's keyword arguments as settings: those among `keys`, or else all.

        Several calls are alternatives, and a value on which they differ is unknown.
        """
        keywords_by_call = [self.tree.keywords(call.node) for call in calls]
        for key in dict.fromkeys(key for keywords in keywords_by_call for key in keywords):
            if keys is None or key in keys:
                values = (self.tree.value(given[key]) if key in given else UNKNOWN for given in keywords_by_call)
                self.put(key, common_value(values), keywords_by_call[0].get(key), assumed=assumed)
        if any(UNSEEN in keywords for keywords in keywords_by_call):
            self.leave_open(*open_if_unseen)
