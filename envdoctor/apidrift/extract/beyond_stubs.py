"""The public names of torch and NumPy that their stubs omit, from where their source spells them out."""

import re
from collections.abc import Callable, Iterator

from envdoctor.apidrift.extract.source import LibrarySource
from envdoctor.apidrift.model import STARS, Offer, Surface

_LISTED = re.compile(r"^__all__ \+?= \[([^\]]*)", re.MULTILINE)
# NumPy keeps a table of the old names that it still serves, beside one of those that it refuses.
_DEPRECATED_TYPES = re.compile(r"_type_info = \[((?:(?!_attrs__).)*)__deprecated_attrs__\.update", re.DOTALL)
_DEPRECATED = re.compile(r'__deprecated_attrs__\["(\w+)"\] =|attr == "(\w+)":\s+warnings')


def torch_names(source: LibrarySource) -> list[str]:
    """New dtypes, which one module names in order to print them."""
    return re.findall(r"torch\.(\w+)", source.text("torch._tensor_str"))


def numpy_names(source: LibrarySource, top: Surface, surface_of: Callable[[str], Surface | None]) -> Iterator[str]:
    """Its deprecated names, and what its star imports bring. They bring only what an `__all__` lists."""
    text = source.text("numpy")
    yield from re.findall(r'\("(\w+)",', " ".join(_DEPRECATED_TYPES.findall(text)))
    yield from ("".join(groups) for groups in _DEPRECATED.findall(text))
    seen, queue = set(), list(top.get(STARS, Offer()).targets)
    while queue:
        if (module := queue.pop()) not in seen:
            seen.add(module)
            yield from re.findall(r"""["'](\w+)["']""", " ".join(_LISTED.findall(source.text(module))))
            queue += (surface_of(module) or {}).get(STARS, Offer()).targets
