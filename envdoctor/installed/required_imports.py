"""Which modules the import of a library cannot do without. Asked only once something has been found amiss."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from envdoctor.runtime.cache import NO_CACHE, Cache

# Where a fine-tune enters each library. Some load their parts lazily, so the bare name would say too little.
_ENTRIES = {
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
# Only what stands at the margin is unconditional. Docstrings are matched so as to be passed over.
_STATEMENT = (
    r'"""(?s:.*?)"""|\nimport +(?P<plain>[^\n#;]+)|\nfrom +(?P<base>[\w.]+) +import +(?P<names>\([^)]*|[^\n#;]+)'
)
_ALWAYS_TRUE = r"\nif is_(?:torch|tokenizers|accelerate)_available\(\):((?:\n(?: .*)?(?=\n))+)"


class Reach:
    def __init__(self, path: Sequence[str], installed: Collection[str], cache: Cache = NO_CACHE) -> None:
        self._cache = cache
        self._path = path
        self._entries = {name: modules for name, modules in _ENTRIES.items() if name in installed}
        self._imports: dict[str, list[str]] = {}
        self._reached: dict[tuple[str, ...], set[str]] = {}
        self._homes: dict[str, str | None] = {}
        self._within: Collection[str] | None = None

    def within(self, tops: Collection[str]) -> "Reach":
        """One that follows imports only through these top-level modules, which is much quicker."""
        narrow = Reach(self._path, self._entries)
        narrow._within = tops
        return narrow

    def broken_by(self, modules: Collection[str], package: str = "", own: Collection[str] = ()) -> tuple[str, ...]:
        """The libraries whose import needs one of these modules of a package, whose top-level modules are `own`."""
        key = [self._path, sorted(modules), package, sorted(own)]
        return self._cache.get_or_compute(
            "reach", key, tuple[str, ...], lambda: (self._broken(modules, package, own), self._path)
        )

    def _broken(self, modules: Collection[str], package: str, own: Collection[str]) -> tuple[str, ...]:
        entries = {package: tuple(own), **self._entries}
        return tuple(name for name, starts in entries.items() if not self._from(starts).isdisjoint(modules))

    def _from(self, starts: tuple[str, ...]) -> set[str]:
        if starts not in self._reached:
            reached = self._reached[starts] = set()
            queue = list(starts)
            while queue:
                if (module := queue.pop()) and module not in reached:
                    reached.add(module)
                    if module not in self._imports:
                        self._imports[module] = [module.rpartition(".")[0], *self._imported_by(module)]
                    queue += self._imports[module]
        return self._reached[starts]

    def _imported_by(self, module: str) -> Iterator[str]:
        file = self._source(module)
        try:
            source = "\n" + Path(file).read_text(encoding="utf-8", errors="replace") if file else ""
        except OSError:
            return
        source = re.sub(_ALWAYS_TRUE, lambda block: block[1].replace("\n    ", "\n"), source)
        inside = (f"{module}.__init__" if file.endswith("/__init__.py") else module).split(".")
        for statement in re.finditer(_STATEMENT, source):
            if statement["plain"]:
                yield from _names(statement["plain"])
            elif base := statement["base"]:
                if level := len(base) - len(base.lstrip(".")):
                    base = ".".join([*inside[:-level], base[level:]]).rstrip(".")
                yield base
                yield from (f"{base}.{name}" for name in _names(statement["names"]) if name.islower())

    def _source(self, module: str) -> str:
        top = module.partition(".")[0]
        if top not in self._homes:
            followed = self._path if self._within is None or top in self._within else ()
            self._homes[top] = next((folder for folder in followed if _file(f"{folder}/{top}")), None)
        home = self._homes[top]
        return _file(f"{home}/{module.replace('.', '/')}") if home else ""


def _file(stem: str) -> str:
    return next(filter(os.path.isfile, (f"{stem}/__init__.py", f"{stem}.py")), "")


def _names(text: str) -> list[str]:
    return re.findall(r"(?:^|[,(])\s*([\w.]+)", re.sub("#.*", "", text))
