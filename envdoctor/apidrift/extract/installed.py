"""Follows a job through the source of the installed libraries."""

import gc
from collections.abc import Mapping, Sequence

from envdoctor.apidrift.extract.cache import NotedLibrary, Notes
from envdoctor.apidrift.extract.library import SourceLibrary
from envdoctor.apidrift.extract.source import Folder, LibrarySource
from envdoctor.apidrift.model import Library, Reach, Script
from envdoctor.apidrift.walk.stack import Stack, version_of
from envdoctor.apidrift.walk.walker import follow_job
from envdoctor.installed.packages import checkout_of
from envdoctor.libraries.layout import STANDARD_LIBRARY, layout
from envdoctor.model.environment import Environment
from envdoctor.runtime.cache import NO_CACHE, Cache


def follow_installed(
    path: Sequence[str],
    environment: Environment,
    facts: Mapping[str, str],
    scripts: Sequence[Script],
    deadline: float,
    cache: Cache = NO_CACHE,
) -> tuple[Reach, set[str]]:
    """With the files and folders that the answer rests on. Raises TimeoutError."""
    editable = filter(None, map(checkout_of, environment.origins.values()))
    checkouts = [folder + inside for folder in editable for inside in ("/src", "")]
    notes, earlier = cache.get("source", (path, checkouts), dict[str, Notes]) or ({}, [])
    read = set(earlier)
    sources = [LibrarySource(Folder(folder, read, deadline)) for folder in (*path, *checkouts) if folder]
    collecting = gc.isenabled()
    gc.disable()  # syntax trees are many small objects, and looking for cycles among them would double the time
    try:
        reach = follow_job(_stack(sources, notes, environment, facts), scripts)
    finally:
        if collecting:
            gc.enable()
    if len(read) > len(earlier):
        cache.put("source", (path, checkouts), notes, read)
    return reach, read


def _stack(
    sources: list[LibrarySource], notes: dict[str, Notes], environment: Environment, facts: Mapping[str, str]
) -> Stack:
    def library(module: str) -> Library | None:
        source = next((each for each in sources if module not in STANDARD_LIBRARY and each.file(module)), None)
        return NotedLibrary(SourceLibrary(module, source), notes.setdefault(module, Notes())) if source else None

    def present(module: str) -> bool | None:
        if any(source.has_module(module) for source in sources):
            return True
        # Import hooks can serve what no folder holds.
        return None if version_of(module, environment) and module not in layout().only_in else False

    return Stack(library, lambda module: version_of(module, environment), present, facts, environment.job_imports)
