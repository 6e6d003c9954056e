"""Finds the public names of torch and NumPy that their stubs omit, in the places where their source lists them."""

import re
from collections.abc import Callable, Iterator

from envdoctor.apidrift.extract.source import LibrarySource
from envdoctor.apidrift.model import STAR_IMPORTS, Symbol, SymbolTable

_LISTED = re.compile(r"^__all__ \+?= \[([^\]]*)", re.MULTILINE)
# NumPy keeps a table of the old names that still work, beside one of those that raise.
_DEPRECATED_TYPES = re.compile(r"_type_info = \[((?:(?!_attrs__).)*)__deprecated_attrs__\.update", re.DOTALL)
_DEPRECATED = re.compile(r'__deprecated_attrs__\["(\w+)"\] =|attr == "(\w+)":\s+warnings')


def torch_names(source: LibrarySource) -> list[str]:
    """Returns the newer dtypes, which one module names in order to print them."""
    return re.findall(r"torch\.(\w+)", source.text("torch._tensor_str"))


def numpy_names(
    source: LibrarySource, top_level: SymbolTable, symbols_in: Callable[[str], SymbolTable | None]
) -> Iterator[str]:
    """Yields NumPy's deprecated names, and those that its star imports bring: only what an `__all__` lists."""
    text = source.text("numpy")
    yield from re.findall(r'\("(\w+)",', " ".join(_DEPRECATED_TYPES.findall(text)))
    yield from ("".join(groups) for groups in _DEPRECATED.findall(text))
    visited, queue = set(), list(top_level.get(STAR_IMPORTS, Symbol()).targets)
    while queue:
        if (module := queue.pop()) not in visited:
            visited.add(module)
            yield from re.findall(r"""["'](\w+)["']""", " ".join(_LISTED.findall(source.text(module))))
            queue += (symbols_in(module) or {}).get(STAR_IMPORTS, Symbol()).targets
