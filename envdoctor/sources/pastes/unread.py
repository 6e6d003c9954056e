"""Lines that seem to give a training library's version, where none was read."""

import re
from collections.abc import Collection, Iterator

from envdoctor.frameworks import PATCHING_FRAMEWORKS
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.sources.pastes.names import known_package

# With the frameworks whose patches decide how these behave.
LIBRARIES = (*packages_with(Trait.CORE), *(framework.package for framework in PATCHING_FRAMEWORKS))
# Within a few words of the name. A path's own numbers, as in python3.10/, follow a letter or a slash.
_MENTION = re.compile(
    rf"(?<![\w/\\.-])((?:py)?(?:{'|'.join(LIBRARIES)}))(?![a-z_/\\]|[.-][a-z])[^\n]{{0,40}}?(?<![a-uw-z\d/\\.])(\d+\.\d+[\d.]*)",
    re.IGNORECASE,
)


def unread_versions(text: str, source: str, known: Collection[str], *, rows_only: bool) -> Iterator[str]:
    """A gap for each such library, naming its first line. `known` are the libraries whose versions were read.

    With `rows_only`, the name must start its line, as in a mistyped row of a listing.
    """
    missing = set(LIBRARIES).difference(known)
    for match in _MENTION.finditer(text) if missing else ():
        is_row = text[max(match.start() - 20, 0) : match.start()].rstrip(" \t>*-")[-1:] in ("", "\n")
        if (name := known_package(match[1])) in missing and (is_row or not rows_only):
            missing.remove(name)
            line = text.count("\n", 0, match.start()) + 1
            yield f"{source}, line {line} mentions {name} and {match[2].rstrip('.')}, which was not read as its version"
