"""Follows a job through the source of the installed libraries."""

import gc
from collections.abc import Mapping, Sequence

from envdoctor.apidrift.extract.cache import CachedApi, CachingLibrary
from envdoctor.apidrift.extract.library import SourceLibrary
from envdoctor.apidrift.extract.source import InstalledFiles, LibrarySource
from envdoctor.apidrift.model import LibraryApi, ScriptUses, WalkResult
from envdoctor.apidrift.walk.stack import Stack, version_of
from envdoctor.apidrift.walk.walker import follow_job
from envdoctor.installed.packages import editable_checkout
from envdoctor.libraries.layout import STANDARD_LIBRARY, layout
from envdoctor.model.environment import Environment
from envdoctor.runtime.cache import NO_CACHE, Cache


def follow_installed(
    sys_path: Sequence[str],
    environment: Environment,
    facts: Mapping[str, str],
    scripts: Sequence[ScriptUses],
    deadline: float,
    cache: Cache = NO_CACHE,
) -> tuple[WalkResult, set[str]]:
    """Returns the result, and the files and folders that it depends on. Raises TimeoutError at the deadline."""
    editable = filter(None, map(editable_checkout, environment.origins.values()))
    checkouts = [folder + inside for folder in editable for inside in ("/src", "")]
    cached_apis, files_read_before = cache.get("source", (sys_path, checkouts), dict[str, CachedApi]) or ({}, [])
    files_read = set(files_read_before)
    sources = [
        LibrarySource(InstalledFiles(folder, files_read, deadline)) for folder in (*sys_path, *checkouts) if folder
    ]
    gc_was_enabled = gc.isenabled()
    gc.disable()  # syntax trees are many small objects, and looking for cycles among them would double the time
    try:
        walk = follow_job(_source_stack(sources, cached_apis, environment, facts), scripts)
    finally:
        if gc_was_enabled:
            gc.enable()
    if len(files_read) > len(files_read_before):
        cache.put("source", (sys_path, checkouts), cached_apis, files_read)
    return walk, files_read


def _source_stack(
    sources: list[LibrarySource], cached_apis: dict[str, CachedApi], environment: Environment, facts: Mapping[str, str]
) -> Stack:
    def library(module: str) -> LibraryApi | None:
        if module in STANDARD_LIBRARY:
            return None
        for source in sources:
            if source.file(module):
                return CachingLibrary(SourceLibrary(module, source), cached_apis.setdefault(module, CachedApi()))
        return None

    def is_installed(module: str) -> bool | None:
        if any(source.has_module(module) for source in sources):
            return True
        # Import hooks can serve what no folder holds.
        return None if version_of(module, environment) and module not in layout().only_in else False

    return Stack(library, lambda module: version_of(module, environment), is_installed, facts, environment.job_imports)
