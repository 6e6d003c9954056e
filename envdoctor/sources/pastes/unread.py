"""Finds the lines that seem to give a training library's version or a GPU, where none was read."""

import re
from collections.abc import Iterator

from envdoctor.frameworks import PATCHING_FRAMEWORKS
from envdoctor.hardware.gpu_models import gpu_named
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.environment import Environment
from envdoctor.sources.pastes.names import known_package

# The core training libraries, and the frameworks whose patches decide how they behave.
LIBRARIES = (*packages_with(Trait.CORE), *(framework.package for framework in PATCHING_FRAMEWORKS))

# These patterns are strings, compiled on first use, since a JSON report needs neither.
_VERSION_MENTION = rf"""(?ix)
    (?<![\w/\\.-]) (?P<name>(?:py)?(?:{"|".join(LIBRARIES)})) (?![a-z_/\\]|[.-][a-z])
    [^\n]{{0,40}}?
    (?<![a-uw-z\d/\\.])  # a path's own numbers, as in python3.10/, follow a letter or a slash
    (?P<version>\d+\.\d+[\d.]*)"""
_GPU_MENTION = r"""(?imx)
    (?<!\S)\#[ ].*  # a comment, which is skipped
  | (?<![\w/\\.@-]) (?:
        (?P<clear> (?:[1-9]\d?x)? (?:
            [rg]tx[ -]?(?:pro[ ])?a?\d{3,4} | titan[ ][a-z]{1,3} | g?[abhpv]\d{3,4} | gb10 | a10g | l40s
        ))
        # Without one of these words before it, L4 may be a layer and 3090 a step.
      | (?:nvidia|geforce|tesla|gpus?|on|using|with|an?|single|one|two|four|eight|[1-9]\d?[ ]?[x\u00d7*]) [ :=(]{0,3}
        (?P<short> [a-z]\d{1,2}g? | [1-5]0[5-9]0 )
    )
    (?:ti|s)? (?![a-z\d] | [\w-]{0,60}(?:/|\.[a-z]) | \.\d)  # not part of a longer word, a path or a number"""


def unread_mentions(text: str, source: str, environment: Environment) -> Iterator[str]:
    """A gap for each library, and for the GPU, that the text mentions and the environment knows nothing of."""
    if text:
        yield from _unread_versions(text, source, environment)
        yield from _unread_gpu(text, source, environment)


def _unread_versions(text: str, source: str, environment: Environment) -> Iterator[str]:
    missing = set(LIBRARIES).difference(environment.packages, environment.absent, environment.conflicts)
    if not missing:
        return
    for match in re.finditer(_VERSION_MENTION, text):
        name = known_package(match["name"])
        # A complete listing shows that the library is absent, unless this is a mistyped row of it.
        if name in missing and (_starts_its_line(match) or not environment.packages_complete):
            missing.remove(name)
            version = match["version"].rstrip(".")
            yield f"{_place(match, source)} mentions {name} {version}, but not clearly as the installed version"


def _unread_gpu(text: str, source: str, environment: Environment) -> Iterator[str]:
    if environment.gpus is not None or "gpus" in environment.conflicts:
        return
    for match in re.finditer(_GPU_MENTION, text):
        model = re.sub(r"^\d+X", "", (match["clear"] or match["short"] or "").upper())
        if model and gpu_named(model).compute_capability:
            yield (
                f"{_place(match, source)} mentions {model}, which was not read as this machine's GPU; "
                f"if it is, add a line such as `GPU: {model}`"
            )
            return


def _starts_its_line(match: re.Match[str]) -> bool:
    before = match.string[max(match.start() - 20, 0) : match.start()].rstrip(" \t>*-")
    return not before or before.endswith("\n")


def _place(match: re.Match[str], source: str) -> str:
    line = match.string.count("\n", 0, match.start()) + 1
    return f"{source}, line {line}"
