"""What has been read of a library so far, kept so that another job in the same environment reads only what is new."""

from collections.abc import Sequence
from functools import cache

import msgspec
from msgspec import Raw

from envdoctor.apidrift.model import Library, Offer, Step, Surface


class Notes(msgspec.Struct):
    modules: dict[str, bool] = {}
    surfaces: dict[str, Raw] = {}
    steps: dict[str, Raw] = {}


class NotedLibrary:
    def __init__(self, library: Library, notes: Notes) -> None:
        self._library, self._notes = library, notes
        self.surface = cache(self._surface)

    def has_module(self, module: str) -> bool:
        if module not in self._notes.modules:
            self._notes.modules[module] = self._library.has_module(module)
        return self._notes.modules[module]

    def steps(self, node: str) -> Sequence[Step]:
        if node in self._notes.steps:
            return msgspec.msgpack.decode(self._notes.steps[node], type=list[Step])
        steps = self._library.steps(node)
        self._notes.steps[node] = Raw(msgspec.msgpack.encode(steps))
        return steps

    def _surface(self, module: str) -> Surface | None:
        if module in self._notes.surfaces:
            surface: Surface | None = _SURFACE.decode(self._notes.surfaces[module])
            return surface
        surface = self._library.surface(module)
        self._notes.surfaces[module] = Raw(msgspec.msgpack.encode(surface))
        return surface


_SURFACE = msgspec.msgpack.Decoder(dict[str, Offer] | None)
