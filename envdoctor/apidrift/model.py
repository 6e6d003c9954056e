"""What a library offers to others and needs from them, as read from its source.

A *node* is code that runs as one: a module (`peft.peft_model`) or a function (`transformers.trainer:Trainer.train`).
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from envdoctor.frameworks import PATCHING_FRAMEWORKS

SCRIPT = "__main__"

# The conditions of a break that the job is likely to meet, though nothing proves it.
IF_LINE_RUNS = "that line takes effect"
IF_IMPORTED = "the job uses that part of the library"
IF_NOT_REPLACED = "the job does not install or bring a copy of its own"
IF_LEFT_UNPATCHED = {framework.name: f"{framework.title} does not patch it" for framework in PATCHING_FRAMEWORKS}
IF_SFT = "the job trains with SFTTrainer"
DOUBTS = (IF_LINE_RUNS, IF_IMPORTED, IF_SFT, IF_NOT_REPLACED, *IF_LEFT_UNPATCHED.values())
IF_PATCHED_LATE = "the script's own patch of that name comes too late"
ANY_PACKAGE = "*"
ANY_KEYWORD = "**"
STARS = "*"  # the entry whose targets are the modules of `from ... import *`
DYNAMIC = "__getattr__"  # a module or class with this entry has names that its source does not show
OPAQUE = "<opaque>"  # a module with this entry is compiled or passes on another's names, so it may have any


class Offer(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A name in a module, or a class's member under `Class.member`."""

    # `lazy` is an alias whose target is imported only when the name is asked for.
    kind: Literal["value", "alias", "lazy", "function", "class", "dataclass"] = "value"
    targets: tuple[str, ...] = ()  # what an alias stands for, or a class's bases
    keywords: tuple[str, ...] = ()


Surface = Mapping[str, Offer]
StepKind = Literal["run", "module", "import", "attribute", "keyword", "refusal"]


class Step(Struct, frozen=True, array_like=True, omit_defaults=True):
    """One thing that a node does: run another node of its library, rely on another library, or refuse to go on."""

    kind: StepKind
    target: str  # a node, a dotted path, or the exception of a refusal
    guard: Any = True
    keyword: str = ""
    line: int = 0  # in a user's script
    seen: bool = False  # neither `**kwargs` nor `__getattr__` comes to its aid, as when it was seen to fail
    cell: int = 0  # of a notebook, within which `line` then counts


class Library(Protocol):
    """One release of one library."""

    def has_module(self, module: str) -> bool: ...

    def surface(self, module: str, /) -> Surface | None:
        """None if the module is compiled, unreadable or not on record."""

    def steps(self, node: str) -> Sequence[Step]: ...


class Script(Struct, frozen=True):
    """What a user's script or config asks of the libraries."""

    name: str
    sure: tuple[Step, ...] = ()
    possible: tuple[Step, ...] = ()
    imports: tuple[str, ...] = ()  # the top-level modules that it and its own modules are sure to import
    patched: tuple[str, ...] = ()  # the attributes and modules that the job's code sets, by their last names
    replaced: tuple[str, ...] = ()  # libraries that it installs or has a copy of, and ANY_PACKAGE if it may add more

    @property
    def node(self) -> str:
        return f"{SCRIPT}:{self.name}"


class Break(Struct, frozen=True):
    """A step that fails with the packages that are installed."""

    node: str
    step: Step
    provider: str  # the top-level module that falls short
    missing: str  # as much of the step's target as it takes to fail
    route: tuple[str, ...]  # the libraries through which the job gets here
    reasons: tuple[str, ...] = ()  # for a refusal, the atoms of its guard that hold
    condition: str = ""  # what it takes to get here: a job fact that nobody gave, or one of the IF_ constants
    evident: bool = True  # False where the provider makes up names as it runs

    @property
    def consumer(self) -> str:
        return top(self.node)


class Reach(Struct, frozen=True):
    """What came of following a job through its libraries."""

    breaks: tuple[Break, ...] = ()
    imported: tuple[str, ...] = ()  # top-level modules


def top(path: str) -> str:
    """The top-level module of a dotted path or a node."""
    return path.partition(".")[0].partition(":")[0]
