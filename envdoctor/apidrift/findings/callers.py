"""Finds the code that made the failing use in a log: from the traceback, or else from the record."""

import re

from envdoctor.apidrift.model import UNKNOWN_NODE, USER_CODE_NODE, ApiUse, top_module
from envdoctor.apidrift.record.releases import covers
from envdoctor.apidrift.record.stack import installed_positions, similar_uses
from envdoctor.apidrift.walk.stack import version_of
from envdoctor.libraries.layout import STANDARD_LIBRARY, layout
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure, Frame

# Files that import or call on behalf of other code.
_WRAPPER_FILES = re.compile(r"import_utils\.py|utils/(?:deprecation|versions|_validators|_contextlib)\.py|importlib/")
_LAZY_IMPORT = re.compile(r"Failed to import (\w+(?:\.\w+){1,12}) because of")
# The libraries that most often use something which another lacks, the likeliest first.
_LIKELIEST_CALLERS = ("peft", "transformers", "accelerate", "trl", "bitsandbytes", "datasets", "deepspeed")


def library_of(frame: Frame) -> str | None:
    """Returns the top-level module of a frame's file, or None if the file is the user's or Python's."""
    first, slash, _ = frame.file.partition("/")
    return first if slash and first.isidentifier() and first not in STANDARD_LIBRARY else None


def source_frames(failure: Failure) -> list[Frame]:
    """Returns the frames outside Python's frozen import machinery."""
    return [frame for frame in failure.frames if not frame.file.startswith("<frozen")]


def traceback_caller(failure: Failure, provider: str) -> str | None:
    """Returns the innermost node of the traceback that is outside the provider, or None if that is in no library."""
    if module := _lazily_imported(failure, provider):
        return module
    outside = [frame for frame in source_frames(failure) if library_of(frame) != provider]
    callers = [frame for frame in outside if not _WRAPPER_FILES.search(frame.file)] or outside
    if not callers or not library_of(frame := callers[-1]):
        return None
    module = frame.file.removesuffix(".py").replace("/", ".").removesuffix(".__init__")
    return module if frame.function.startswith("<") else f"{module}:{frame.function}"


def _lazily_imported(failure: Failure, provider: str) -> str | None:
    """Returns the innermost module that a failed lazy import names. The frames show only who asked for that module."""
    modules = _LAZY_IMPORT.findall(failure.message)
    return modules[-1] if modules and top_module(modules[-1]) != provider else None


def likeliest_caller(failure: Failure, use: ApiUse, environment: Environment) -> str:
    """Returns the node that made a failing use, or USER_CODE_NODE or UNKNOWN_NODE."""
    provider = top_module(use.target)
    lazy_module = _lazily_imported(failure, provider)
    if not lazy_module:
        if node := traceback_caller(failure, provider):
            return node
        if any(library_of(frame) is None for frame in source_frames(failure)):
            return USER_CODE_NODE
    suspects = recorded_callers(use, environment)
    if listed := [node for node in suspects if version_of(top_module(node), environment)]:
        return listed[0]  # a lazy module, too, may have failed in any library that it imports
    if lazy_module:
        return lazy_module
    # Somebody who lists the libraries in use would have listed the one at fault.
    if any(version_of(name, environment) for name in _LIKELIEST_CALLERS if name != provider):
        return UNKNOWN_NODE
    return next((node for node in suspects if top_module(node) in _LIKELIEST_CALLERS), UNKNOWN_NODE)


def recorded_callers(use: ApiUse, environment: Environment) -> list[str]:
    """Returns the nodes on record that make such a use, in the releases that may be installed. The likeliest lead."""
    nodes = []
    for library in (*_LIKELIEST_CALLERS, *sorted(layout().followed.difference(_LIKELIEST_CALLERS))):
        # The provider imports its own modules too, but never one that it lacks.
        if library == top_module(use.target) or environment.lacks(layout().distribution_of(library)):
            continue
        positions = installed_positions(library, environment)
        for node, releases, _ in similar_uses(use, library):
            if not positions or any(covers(releases, position) for position in positions):
                nodes.append(node)
    return nodes
