"""The shipped record of what each release of a library offers and needs. `python -m tools.api` writes it.

A library is a zip file of `index`, `steps` and a member for each module, so that a check unpacks only what it needs.
Every fact comes with the releases that have it.
"""

import zipfile
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property

import msgspec
from packaging.version import Version

from envdoctor.apidrift.model import Offer, Step, Surface
from envdoctor.model.versions import parse_version
from envdoctor.runtime.shipped import shipped_folder

Runs = tuple[int, ...]  # the positions in the list of releases at which a fact starts and stops holding, in turn
Variants = list[tuple[Runs, Offer]]
NodeSteps = list[tuple[Runs, Step]]
_VARIANTS, _NODE_STEPS = msgspec.json.Decoder(Variants), msgspec.json.Decoder(NodeSteps)


class Index(msgspec.Struct):
    date: str
    releases: list[str]
    yanked: list[str]
    modules: dict[str, Runs]
    requires: dict[str, Runs]
    model_types: dict[str, Runs]


class Names(msgspec.Struct):
    recorded: Runs
    offers: Mapping[str, Variants]


class _PackedNames(msgspec.Struct):
    recorded: Runs
    offers: dict[str, msgspec.Raw]


class _Unpacking(Mapping[str, Variants]):
    """A check asks for a few of a module's thousands of names."""

    def __init__(self, packed: dict[str, msgspec.Raw]) -> None:
        self._packed = packed
        self._unpacked: dict[str, Variants] = {}

    def __getitem__(self, name: str) -> Variants:
        if name not in self._unpacked:
            self._unpacked[name] = _VARIANTS.decode(self._packed[name])
        return self._unpacked[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)


def covers(runs: Runs, position: int) -> bool:
    return bisect(runs, position) % 2 == 1


class History:
    """All recorded releases of one library."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        """`read` gives a member, or raises KeyError."""
        self._read = read
        self.index = msgspec.json.decode(read("index"), type=Index)
        self.names, self.steps = cache(self._names), cache(self._steps)

    @cached_property
    def versions(self) -> list[Version]:
        return [Version(text) for text in self.index.releases]

    @cached_property
    def nodes(self) -> dict[str, msgspec.Raw]:
        return msgspec.json.decode(self._read("steps"), type=dict[str, msgspec.Raw])

    def positions(self, text: str | None) -> range:
        """The releases that a version may stand for: itself, a series, or both neighbours of a development build."""
        version = parse_version(text and text.removesuffix(".*"))
        if text is None or version is None:
            return range(0)
        if text.endswith(".*"):
            within = [
                at for at, each in enumerate(self.versions) if each.release[: len(version.release)] == version.release
            ]
            return range(within[0], within[-1] + 1) if within else range(0)
        after = bisect(self.versions, Version(version.public))
        if after and self.versions[after - 1] == Version(version.public):
            return range(after - 1, after)
        return range(after - 1, after + 1) if 0 < after < len(self.versions) else range(0)

    def is_newer(self, text: str | None) -> bool:
        version = parse_version(text and text.removesuffix(".*"))
        return version is not None and not self.positions(text) and version > self.versions[0]

    def modules_mentioning(self, name: str) -> Iterator[str]:
        for module in self.index.modules:
            with suppress(KeyError):
                if f'"{name}"'.encode() in self._read(f"{module}.names"):
                    yield module

    def _names(self, module: str) -> Names:
        try:
            packed = msgspec.json.decode(self._read(module + ".names"), type=_PackedNames)
        except KeyError:
            return Names((), {})
        return Names(packed.recorded, _Unpacking(packed.offers))

    def _steps(self, node: str) -> NodeSteps:
        return _NODE_STEPS.decode(self.nodes[node]) if node in self.nodes else []


class Release:
    def __init__(self, history: History, position: int) -> None:
        self._history, self._position = history, position

    def has_module(self, module: str) -> bool:
        return covers(self._history.index.modules.get(module, ()), self._position)

    def surface(self, module: str) -> Surface | None:
        names = self._history.names(module)
        return _Offered(names, self._position) if covers(names.recorded, self._position) else None

    def steps(self, node: str) -> Sequence[Step]:
        return [step for runs, step in self._history.steps(node) if covers(runs, self._position)]


class _Offered(Mapping[str, Offer]):
    def __init__(self, names: Names, position: int) -> None:
        self._offers, self._position = names.offers, position

    def __getitem__(self, name: str) -> Offer:
        for runs, offer in self._offers[name]:
            if covers(runs, self._position):
                return offer
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._offers if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True


@cache
def recorded_libraries() -> frozenset[str]:
    return frozenset(path.stem for path in (shipped_folder("rules") / "data" / "api").glob("*.zip"))


def data_date() -> str | None:
    return known.index.date if (known := history("accelerate")) else None  # all are made at once


@cache
def history(module: str) -> History | None:
    """By top-level module."""
    if module not in recorded_libraries():
        return None
    return History(zipfile.ZipFile(shipped_folder("rules") / "data" / "api" / f"{module}.zip").read)
