"""Caches what has been read of a library, so that another job in the same environment reads only what is new."""

from collections.abc import Sequence
from functools import cache

import msgspec
from msgspec import Raw

from envdoctor.apidrift.model import ApiUse, LibraryApi, Symbol, SymbolTable

_SYMBOL_TABLE = msgspec.msgpack.Decoder(dict[str, Symbol] | None)


class CachedApi(msgspec.Struct):
    """The answers that a library has given. They stay encoded until they are asked for again."""

    modules: dict[str, bool] = {}
    symbol_tables: dict[str, Raw] = {}
    uses: dict[str, Raw] = {}


class CachingLibrary:
    """A `LibraryApi` that answers from a `CachedApi`, and adds to it what it has to read."""

    def __init__(self, library: LibraryApi, cached: CachedApi) -> None:
        self._library, self._cached = library, cached
        self.symbols = cache(self._load_symbols)

    def has_module(self, module: str) -> bool:
        if module not in self._cached.modules:
            self._cached.modules[module] = self._library.has_module(module)
        return self._cached.modules[module]

    def uses(self, node: str) -> Sequence[ApiUse]:
        if node in self._cached.uses:
            return msgspec.msgpack.decode(self._cached.uses[node], type=list[ApiUse])
        uses = self._library.uses(node)
        self._cached.uses[node] = Raw(msgspec.msgpack.encode(uses))
        return uses

    def _load_symbols(self, module: str) -> SymbolTable | None:
        if module in self._cached.symbol_tables:
            symbols: SymbolTable | None = _SYMBOL_TABLE.decode(self._cached.symbol_tables[module])
            return symbols
        symbols = self._library.symbols(module)
        self._cached.symbol_tables[module] = Raw(msgspec.msgpack.encode(symbols))
        return symbols
