"""The table of training libraries: one row for each, with the traits by which the rest of envdoctor picks them.

The frameworks' own packages are added from the table of frameworks.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from envdoctor.frameworks import PUBLIC_FRAMEWORKS


class Trait(Enum):
    """A reason for some check or report to single a library out."""

    # What it is to a job.
    BASE = auto()  # every fine-tuning environment has it
    CORE = auto()  # most fine-tunes use it, so users list it, and its version is the first thing to compare
    STACK = auto()  # it is part of the training stack: what it requires matters, and `fix` avoids moving it
    ALWAYS_IMPORTED = auto()  # the Trainer imports it if it is installed
    OPTIONAL = auto()  # many jobs never import it, so its unmet requirements matter only to those that do
    IMPORTED_IF_PRESENT = auto()  # others import it merely because it is installed, so removing it may be a fix
    # How it behaves.
    CHANGES_FAST = auto()  # its releases often break their callers, so an upper bound on it is taken seriously
    CALLED_DIRECTLY = auto()  # scripts call it, so a release that is newer than the API record leaves a gap
    UPGRADED_IN_STEPS = auto()  # its newest release rarely suits an older stack, so a fix asks for the next that does
    SUSPECT_IN_FAILURES = auto()  # `fix` tries its newest release for a failure in its code that nothing explains
    SAME_ON_ALL_NODES = auto()  # ranks that differ in its version may hang, or compute differently
    STALE_IN_NOTEBOOKS = auto()  # a notebook's kernel that loaded it before an upgrade has to be restarted
    # Where its version is shown.
    IN_SUMMARY = auto()
    IN_BUG_REPORT = auto()
    IN_ENV_COMMANDS = auto()  # `transformers env`, `accelerate env` or `trl env` names it, even when it is absent


class LibraryRow(NamedTuple):
    """A distribution that envdoctor knows, and its traits."""

    name: str
    traits: tuple[Trait, ...]
    requires: tuple[str, ...] = ()  # optional libraries that some releases cannot do without; a paste has no metadata
    imported_as: str | None = None  # its module, if that is not its name with underscores

    @property
    def module(self) -> str:
        return self.imported_as or self.name.replace("-", "_")


# Groups of traits that several rows share.
_CORE = (Trait.CORE, Trait.STACK, Trait.CHANGES_FAST, Trait.IN_ENV_COMMANDS)
_CALLED = (Trait.CALLED_DIRECTLY, Trait.STALE_IN_NOTEBOOKS)
_IN_EVERY_JOB = (Trait.BASE, Trait.ALWAYS_IMPORTED)
_TRAINS = (Trait.SAME_ON_ALL_NODES, Trait.IN_SUMMARY)
_UPGRADED = (Trait.UPGRADED_IN_STEPS, Trait.SUSPECT_IN_FAILURES)
_EXTRA = (Trait.STACK, Trait.OPTIONAL)
_FRAMEWORK = (*_EXTRA, Trait.IN_SUMMARY, Trait.IN_BUG_REPORT)

# Reports list the libraries in this order.
_ROWS = (
    LibraryRow("torch", (*_CORE, *_CALLED, *_IN_EVERY_JOB, Trait.SAME_ON_ALL_NODES)),  # the summary has a line for it
    LibraryRow("transformers", (*_CORE, *_CALLED, *_IN_EVERY_JOB, *_TRAINS, *_UPGRADED)),
    LibraryRow("peft", (*_CORE, *_CALLED, *_IN_EVERY_JOB, *_TRAINS, *_UPGRADED)),
    LibraryRow("accelerate", (*_CORE, *_CALLED, *_IN_EVERY_JOB, *_TRAINS, *_UPGRADED)),
    LibraryRow("bitsandbytes", (*_CORE, *_CALLED, *_TRAINS, Trait.OPTIONAL, Trait.IMPORTED_IF_PRESENT, *_UPGRADED)),
    LibraryRow("trl", (*_CORE, *_CALLED, *_TRAINS, Trait.OPTIONAL, *_UPGRADED)),
    LibraryRow("deepspeed", (*_CORE, *_TRAINS, Trait.OPTIONAL, Trait.IMPORTED_IF_PRESENT)),
    LibraryRow("datasets", (*_CORE, *_CALLED, Trait.SUSPECT_IN_FAILURES)),
    LibraryRow("huggingface-hub", (*_CALLED, Trait.ALWAYS_IMPORTED, Trait.CHANGES_FAST, Trait.IN_ENV_COMMANDS)),
    LibraryRow("safetensors", (Trait.ALWAYS_IMPORTED, Trait.IN_ENV_COMMANDS)),
    LibraryRow("numpy", (Trait.ALWAYS_IMPORTED, Trait.STALE_IN_NOTEBOOKS, Trait.IN_ENV_COMMANDS)),
    LibraryRow("liger-kernel", (*_EXTRA, Trait.IMPORTED_IF_PRESENT, Trait.IN_ENV_COMMANDS), requires=("triton",)),
    LibraryRow("vllm", (Trait.OPTIONAL, Trait.IN_ENV_COMMANDS), requires=("triton", "xformers", "torchvision")),
    LibraryRow("tokenizers", (Trait.ALWAYS_IMPORTED, Trait.CHANGES_FAST, Trait.CALLED_DIRECTLY, Trait.IN_BUG_REPORT)),
    LibraryRow("triton", (Trait.CHANGES_FAST, Trait.IN_BUG_REPORT)),
    LibraryRow("flash-attn", (*_EXTRA, *_TRAINS, Trait.IN_BUG_REPORT)),
    LibraryRow("xformers", (*_EXTRA, Trait.IN_BUG_REPORT)),
    LibraryRow("torchvision", (*_EXTRA, Trait.IN_BUG_REPORT)),
    LibraryRow("torchaudio", _EXTRA),
    LibraryRow("torchao", (*_EXTRA, Trait.IMPORTED_IF_PRESENT, Trait.IN_BUG_REPORT)),
    LibraryRow("diffusers", (Trait.OPTIONAL, Trait.IMPORTED_IF_PRESENT, Trait.IN_BUG_REPORT)),
    LibraryRow("kernels", (Trait.OPTIONAL, Trait.IMPORTED_IF_PRESENT)),
    LibraryRow("gradio", (Trait.OPTIONAL,)),  # frameworks require it for their web interfaces
    LibraryRow("gradio-client", (Trait.OPTIONAL,)),
    LibraryRow("mixture-of-depth", (Trait.IN_SUMMARY, Trait.IN_BUG_REPORT), imported_as="MoD"),
)


def _framework_rows() -> Iterator[LibraryRow]:
    """Yields a row for each package of a framework that is not a library above already."""
    listed = {library.name for library in _ROWS}
    for framework in PUBLIC_FRAMEWORKS:
        if framework.package not in listed:
            yield LibraryRow(framework.package, _FRAMEWORK, framework.requires, framework.modules[0])
        for companion, requires in framework.companions.items():
            yield LibraryRow(companion, (Trait.OPTIONAL,), requires)


LIBRARIES = (*_ROWS, *_framework_rows())


def packages_with(*traits: Trait) -> tuple[str, ...]:
    """Returns the distributions that have any of these traits, in the table's order."""
    return tuple(library.name for library in _libraries_with(traits))


def modules_with(*traits: Trait) -> tuple[str, ...]:
    """Returns the top-level modules of the distributions that have any of these traits, in the table's order."""
    return tuple(library.module for library in _libraries_with(traits))


def _libraries_with(traits: tuple[Trait, ...]) -> Iterator[LibraryRow]:
    return (library for library in LIBRARIES if any(trait in library.traits for trait in traits))
