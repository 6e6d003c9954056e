"""Who made the demand that a failure shows."""

import re

from envdoctor.apidrift.model import SCRIPT, Step, top
from envdoctor.apidrift.record.releases import covers, history
from envdoctor.apidrift.record.stack import steps_like
from envdoctor.apidrift.walk.stack import version_of
from envdoctor.libraries.layout import STANDARD_LIBRARY, layout
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure, Frame

USERS_CODE, SOME_CODE = f"{SCRIPT}:Your code", f"{SCRIPT}:The calling code"
_PLUMBING = re.compile(r"import_utils\.py|utils/(?:deprecation|versions|_validators|_contextlib)\.py|importlib/")
_LAZY_IMPORT = re.compile(r"Failed to import (\w+(?:\.\w+){1,12}) because of")
# The libraries that most often ask another for something that it lacks, the likeliest first.
_LIKELIEST_CALLERS = ("peft", "transformers", "accelerate", "trl", "bitsandbytes", "datasets", "deepspeed")


def library_of(frame: Frame) -> str | None:
    """None for a file of the user's or of Python's."""
    first, slash, _ = frame.file.partition("/")
    return first if slash and first.isidentifier() and first not in STANDARD_LIBRARY else None


def caller(link: Failure, provider: str) -> str | None:
    """The node nearest to the failure that lies outside the provider, if that is in a library."""
    frames = [frame for frame in link.frames if library_of(frame) != provider and not frame.file.startswith("<frozen")]
    if module := _lazily_imported(link, provider):
        return module
    telling = [frame for frame in frames if not _PLUMBING.search(frame.file)] or frames
    if not telling or not library_of(frame := telling[-1]):
        return None
    module = frame.file.removesuffix(".py").replace("/", ".").removesuffix(".__init__")
    return module if frame.function.startswith("<") else f"{module}:{frame.function}"


def _lazily_imported(link: Failure, provider: str) -> str | None:
    """The innermost module that a lazy import names. Its frames are those of whoever asked for that module."""
    modules = _LAZY_IMPORT.findall(link.message)
    return modules[-1] if modules and top(modules[-1]) != provider else None


def demander(link: Failure, step: Step, environment: Environment) -> str:
    """By the traceback, or else by what the record says of the libraries that may be installed."""
    node, lazy = caller(link, top(step.target)), _lazily_imported(link, top(step.target))
    if node and not lazy:
        return node
    if not lazy and any(library_of(frame) is None and not frame.file.startswith("<frozen") for frame in link.frames):
        return USERS_CODE
    suspects = on_record(step, environment)
    listed = [node for node in suspects if version_of(top(node), environment)]
    if lazy:  # it may have failed in any library that it imports
        return next(iter(listed), lazy)
    # Somebody who lists the libraries in use would have listed the guilty one.
    lists_others = any(version_of(name, environment) for name in _LIKELIEST_CALLERS if name != top(step.target))
    unlisted = [node for node in suspects if top(node) in _LIKELIEST_CALLERS and not lists_others]
    return next(iter(listed or unlisted), SOME_CODE)


def on_record(step: Step, environment: Environment) -> list[str]:
    """The nodes that take such a step, less those of libraries that are absent or whose installed release does not."""
    nodes = []
    for library in (*_LIKELIEST_CALLERS, *sorted(layout().followed.difference(_LIKELIEST_CALLERS))):
        known = None if environment.lacks(layout().distribution_of(library)) else history(library)
        positions = known.positions(version_of(library, environment)) if known else ()
        for node, runs, _ in steps_like(step, library) if known else ():
            if not positions or any(covers(runs, position) for position in positions):
                nodes.append(node)
    return nodes
