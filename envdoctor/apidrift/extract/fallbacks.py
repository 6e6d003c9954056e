"""The old names and modules that transformers does not define, but redirects when they are asked for.

Each is taken from the release's own source, so a release that ends a fallback loses the names with it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

from envdoctor.apidrift.extract.source import LibrarySource

_FAST_SUFFIX = re.compile(r'name\.endswith\("(\w+)Fast"\)')
_CONVERTER = re.compile(r'^    "(\w+Tokenizer)": (\w+)Converter,', re.MULTILINE)
_FAST_MODULE = re.compile(r"(transformers\.models\.\w+\.image_processing_\w+)_fast")
_FROM_DICT = re.compile(r"def from_dict\((.*?)\n    def ", re.DOTALL)


class Fallbacks:
    """The redirects of one release of transformers."""

    def __init__(self, source: LibrarySource) -> None:
        self._source = source

    def names(self, own: Collection[str], public: Collection[str]) -> Iterator[str]:
        """Yields the names that a lazy module serves besides its `own`. `public` are the release's top-level names."""
        yield from (f"{name}Fast" for name in own if name.endswith(self._fast_kinds))
        # A removed tokenizer redirects to any other with the same converter.
        for converter, tokenizers in self._converters.items():
            if any(name in public for name in (f"{converter}Tokenizer", *tokenizers)):
                yield from (name + suffix for name in tokenizers for suffix in ("", "Fast"))

    def has_module(self, module: str) -> bool:
        """Whether `image_processing_x_fast` redirects to `image_processing_x`, as it does if the class names do."""
        match = _FAST_MODULE.fullmatch(module)
        return match is not None and "ImageProcessor" in self._fast_kinds and self._source.has_module(match[1])

    def loader_keywords(self) -> list[str]:
        """Returns the keywords that a model's `from_pretrained` passes on to its config, which consumes them."""
        from_dict = _FROM_DICT.search(self._source.text("transformers.configuration_utils"))
        return re.findall(r'kwargs\.pop\("(\w+)', from_dict[1]) if from_dict else []

    @cached_property
    def _lazy_module(self) -> str:
        return self._source.text("transformers.utils.import_utils").partition("\nclass _LazyModule")[2]

    @cached_property
    def _fast_kinds(self) -> tuple[str, ...]:
        return tuple(set(_FAST_SUFFIX.findall(self._lazy_module)))

    @cached_property
    def _converters(self) -> dict[str, list[str]]:
        tokenizers = defaultdict(list)
        if "SLOW_TO_FAST_CONVERTERS" in self._lazy_module:
            for tokenizer, converter in _CONVERTER.findall(self._source.text("transformers.convert_slow_tokenizer")):
                tokenizers[converter].append(tokenizer)
        return tokenizers
