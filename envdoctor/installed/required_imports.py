"""Works out which libraries cannot be imported without a given module, by following imports in their source.

This reads many files, so it is asked only about a module that has been found damaged or shadowed.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from envdoctor.runtime.cache import NO_CACHE, Cache

# The modules that a fine-tuning job imports from each library. Some load lazily, so the bare name would say too little.
_ENTRY_MODULES = {
    "torch": ("torch", "torch.optim", "torch._dynamo"),
    "transformers": (
        "transformers.trainer", "transformers.modeling_utils", "transformers.models.auto.modeling_auto",
        "transformers.models.auto.tokenization_auto", "transformers.generation.utils",
    ),
    "huggingface-hub": ("huggingface_hub.hf_api", "huggingface_hub.file_download"),
    "safetensors": ("safetensors.torch",),
    "accelerate": ("accelerate",),
    "peft": ("peft",),
    "datasets": ("datasets",),
    "trl": ("trl.trainer.sft_trainer",),
    "numpy": ("numpy.core", "numpy._core", "numpy.lib", "numpy.linalg", "numpy.random"),
    "scipy": ("scipy.optimize",),
    "scikit-learn": ("sklearn.metrics",),
    "pillow": ("PIL.Image",),
}  # fmt: skip
# An import that is not indented is unconditional. Docstrings are matched too, so that imports in them are skipped.
_TOP_LEVEL_IMPORT = (
    r'"""(?s:.*?)"""|\nimport +(?P<plain>[^\n#;]+)|\nfrom +(?P<base>[\w.]+) +import +(?P<names>\([^)]*|[^\n#;]+)'
)
# An `if` whose condition holds in any environment that can train, with its body.
_ALWAYS_TRUE_BLOCK = r"\nif is_(?:torch|tokenizers|accelerate)_available\(\):((?:\n(?: .*)?(?=\n))+)"


class RequiredImports:
    """The graph of unconditional imports among the modules on a path. It is read only as far as a question needs."""

    def __init__(self, path: Sequence[str], installed: Collection[str], cache: Cache = NO_CACHE) -> None:
        self._cache = cache
        self._path = path
        self._entry_modules = {name: modules for name, modules in _ENTRY_MODULES.items() if name in installed}
        self._direct_imports: dict[str, list[str]] = {}
        self._closures: dict[tuple[str, ...], set[str]] = {}
        self._folders: dict[str, str | None] = {}  # the folder on the path that holds each top-level module
        self._followed: Collection[str] | None = None  # None follows every module

    def limited_to(self, top_level_modules: Collection[str]) -> "RequiredImports":
        """Returns a graph that follows imports only through these modules, which is much quicker."""
        limited = RequiredImports(self._path, self._entry_modules)
        limited._followed = top_level_modules
        return limited

    def libraries_needing(
        self, modules: Collection[str], package: str = "", package_entries: Collection[str] = ()
    ) -> tuple[str, ...]:
        """Returns the libraries that cannot be imported without one of these modules.

        The `package` that owns the modules is a candidate too. It is imported through `package_entries`.
        """

        def compute() -> tuple[tuple[str, ...], Sequence[str]]:
            candidates = {package: tuple(package_entries), **self._entry_modules}
            broken = (name for name, entries in candidates.items() if not self._closure(entries).isdisjoint(modules))
            return tuple(broken), self._path

        key = [self._path, sorted(modules), package, sorted(package_entries)]
        return self._cache.get_or_compute("required-imports", key, tuple[str, ...], compute)

    def _closure(self, entries: tuple[str, ...]) -> set[str]:
        """Returns every module that importing these loads."""
        if entries not in self._closures:
            loaded = self._closures[entries] = set()
            queue = list(entries)
            while queue:
                if (module := queue.pop()) and module not in loaded:
                    loaded.add(module)
                    if module not in self._direct_imports:
                        parent = module.rpartition(".")[0]
                        self._direct_imports[module] = [parent, *self._read_imports(module)]
                    queue += self._direct_imports[module]
        return self._closures[entries]

    def _read_imports(self, module: str) -> Iterator[str]:
        """Yields the modules that this one imports unconditionally. `from a import b` gives both `a` and `a.b`."""
        file = self._source_file(module)
        if file is None:
            return
        try:
            source = "\n" + Path(file).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return
        source = re.sub(_ALWAYS_TRUE_BLOCK, lambda block: block[1].replace("\n    ", "\n"), source)
        parts = module.split(".")
        if file.endswith("/__init__.py"):
            parts.append("__init__")
        for statement in re.finditer(_TOP_LEVEL_IMPORT, source):
            if statement["plain"]:
                yield from _imported_names(statement["plain"])
            elif base := statement["base"]:
                if level := len(base) - len(base.lstrip(".")):  # a relative import
                    base = ".".join([*parts[:-level], base[level:]]).rstrip(".")
                yield base
                yield from (f"{base}.{name}" for name in _imported_names(statement["names"]) if name.islower())

    def _source_file(self, module: str) -> str | None:
        top = module.partition(".")[0]
        if top not in self._folders:
            searched = self._path if self._followed is None or top in self._followed else ()
            self._folders[top] = next((folder for folder in searched if _module_file(f"{folder}/{top}")), None)
        folder = self._folders[top]
        return _module_file(f"{folder}/{module.replace('.', '/')}") if folder else None


def _module_file(stem: str) -> str | None:
    return next(filter(os.path.isfile, (f"{stem}/__init__.py", f"{stem}.py")), None)


def _imported_names(text: str) -> list[str]:
    """Returns the names in what follows `import`, without aliases and comments."""
    return re.findall(r"(?:^|[,(])\s*([\w.]+)", re.sub("#.*", "", text))
