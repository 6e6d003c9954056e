"""What one release offers and needs, read from its archive with the code that reads a live environment."""

import email
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import msgspec

from envdoctor.apidrift.extract.library import SourceLibrary
from envdoctor.apidrift.extract.source import LibrarySource, Parsed
from envdoctor.apidrift.model import DYNAMIC, STARS, Offer, Step, Surface, top
from envdoctor.apidrift.vocabulary import model_types
from envdoctor.apidrift.walk.names import Found
from envdoctor.apidrift.walk.stack import Stack
from envdoctor.libraries.layout import layout

# Of transformers' hundreds of models, those whose insides other libraries and remote code reach into.
_MODELS = "auto|bert|bloom|gemma|gemma2|gemma3|gpt2|llama|mistral|mixtral|opt|phi3|qwen2|qwen2_vl|qwen2_5_vl|qwen3|t5"
_LEFT_OUT = re.compile(
    rf"transformers\.models\.(?!(?:{_MODELS})(?:\.|$))|\.(?:modeling_(?:tf|flax)_|modular_|convert_\w+_to_|dummy_|_generated\.)"
    r"|\.(?:commands|cli|tests?|testing_utils|test_utils|pipelines|agents|tools|onnx|kernels)\."
)


class Facts(msgspec.Struct):
    modules: list[str]
    requires: list[str]
    model_types: list[str]
    surfaces: dict[str, dict[str, Offer]]
    steps: dict[str, list[Step]]


class _Archive:
    def __init__(self, path: Path) -> None:
        self.zip = zipfile.ZipFile(path)
        self._folders: defaultdict[str, set[str]] = defaultdict(set)
        for name in self.zip.namelist():
            while name := name.rstrip("/"):
                name, _, last = name.rpartition("/")
                self._folders[name].add(last)
        self._names = {folder: frozenset(names) for folder, names in self._folders.items()}

    def names(self, folder: str) -> frozenset[str]:
        return self._names.get(folder, frozenset())

    def packages_below(self, top: str) -> set[str]:
        """Python imports any folder, even one that holds only data. Deeper ones, as of C headers, are left out."""
        return {f"{top}.{name}" for name in self.names(top) if name.isidentifier() and self.names(f"{top}/{name}")}

    def read(self, path: str) -> bytes:
        return self.zip.read(path)


class Reader:
    """Reads a library's releases in order, reusing the work on files that did not change from the last."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._earlier: dict[object, Any] = {}

    def read(self, path: Path, wanted: Sequence[Step] | None) -> Facts:
        """Everything, or only what it takes to judge the wanted steps of other libraries."""
        archive = _Archive(path)
        library = _Reusing(self._name, archive, self._earlier)
        files = library.source.files_below(self._name)
        modules = {re.sub(r"(/__init__)?\..*", "", file).replace("/", ".") for file in files}
        modules |= set(filter(library.has_module, (f"{module}_fast" for module in modules)))
        modules |= archive.packages_below(self._name)
        modules |= {module.rsplit(".", up)[0] for module in modules for up in range(module.count(".") + 1)}
        if wanted is None:
            roots = sorted(module for module in modules if not _LEFT_OUT.search(module))
            surfaces = {module: dict(found) for module in roots if (found := library.surface(module)) is not None}
        else:
            roots, surfaces = _consulted(library, wanted)
        roots += [node for entry in layout().entry for node in entry.nodes if top(node) == self._name]
        steps = _reached(library, roots) if self._name in layout().followed else {}
        self._earlier = library.done
        types = (
            model_types(cast(Path, zipfile.Path(archive.zip, "transformers/"))) if self._name == "transformers" else ()
        )
        return Facts(sorted(modules), _requirements(archive.zip), sorted(types), surfaces, steps)


class _Reusing(SourceLibrary):
    def __init__(self, name: str, archive: _Archive, earlier: dict[object, Any]) -> None:
        super().__init__(name, LibrarySource(archive))
        self._zip, self._earlier = archive.zip, earlier
        self.done: dict[object, Any] = {}

    def _once(self, work: Any, path: str, *arguments: str) -> Any:
        key = (work.__name__, path, self._zip.getinfo(path).CRC)
        if key not in self.done:
            self.done[key] = self._earlier[key] if key in self._earlier else work(path, *arguments)
        return self.done[key]

    def parsed(self, path: str) -> Parsed | None:
        return cast(Parsed | None, self._once(super().parsed, path))

    def offered_by(self, path: str, module: str) -> Surface | None:
        return cast(Surface | None, self._once(super().offered_by, path, module))

    def exported_by(self, path: str) -> list[str]:
        return cast(list[str], self._once(super().exported_by, path))


class _Watched(dict[str, Offer]):
    """A surface that remembers which of its names were asked for."""

    def __init__(self, surface: Surface) -> None:
        super().__init__(surface)
        self.asked = {DYNAMIC, STARS}

    def get(self, name: str, default: Any = None) -> Any:
        self.asked.add(name)
        return super().get(name, default)

    def in_brief(self) -> dict[str, Offer]:
        """The rest are bare names, of which nothing can be asked. A class that was asked for keeps its members."""
        asked = self.asked
        return {
            name: offer if name in asked else Offer()
            for name, offer in self.items()
            if "." not in name or name.partition(".")[0] in asked
        }


class _Watching:
    def __init__(self, library: SourceLibrary) -> None:
        self._library = library
        self.has_module, self.steps = library.has_module, library.steps
        self.surfaces: dict[str, _Watched] = {}

    def surface(self, module: str) -> Surface | None:
        if module not in self.surfaces and (surface := self._library.surface(module)) is not None:
            self.surfaces[module] = _Watched(surface)
            for star in surface.get(STARS, Offer()).targets:  # a module's names are not whole without these
                if top(star) == top(module) and self.has_module(star):
                    self.surface(star)
        return self.surfaces.get(module)


def _consulted(library: SourceLibrary, wanted: Iterable[Step]) -> tuple[list[str], dict[str, dict[str, Offer]]]:
    """The modules that the steps load, and the surfaces that judging them takes."""
    watching = _Watching(library)
    watching.surface(library.name)
    stack = alone(library.name, watching)
    loaded = {library.name}
    for step in wanted:
        stack.failure(step)
        if isinstance(found := stack.look_up(step.target, step.kind == "module"), Found):
            loaded.update(found.loaded)
    return sorted(loaded), {module: surface.in_brief() for module, surface in watching.surfaces.items()}


def alone(name: str, library: Any) -> Stack:
    return Stack(lambda module: library if module == name else None, lambda _: None, lambda _: True, {})


def _reached(library: SourceLibrary, roots: list[str]) -> dict[str, list[Step]]:
    steps: dict[str, list[Step]] = {}
    queue = list(roots)
    while queue:
        node = queue.pop()
        if node and node not in steps and library.has_module(node.partition(":")[0]):
            steps[node] = list(library.steps(node))
            queue += _leads_to(node, steps[node])
    return steps


def _leads_to(node: str, steps: list[Step]) -> Iterator[str]:
    yield node.partition(":")[0] if ":" in node else node.rpartition(".")[0]
    yield from (step.target for step in steps if step.kind == "run")


def _requirements(archive: zipfile.ZipFile) -> list[str]:
    metadata = min((name for name in archive.namelist() if name.endswith(".dist-info/METADATA")), key=len)
    declared = email.message_from_bytes(archive.read(metadata)).get_all("Requires-Dist", [])
    return sorted(str(text) for text in declared if "extra ==" not in str(text))
