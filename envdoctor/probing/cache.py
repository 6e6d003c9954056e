"""The cache of probe results.

Each fingerprint has a folder. An entry in it is valid while the files that the probes loaded are unchanged, and the
resource limits are at least as generous as they were.
"""

import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from envdoctor.hardware.resources import cgroup_limit
from envdoctor.model.environment import Environment
from envdoctor.model.probe import ProbeResult
from envdoctor.probing.loaded_files import LoadedFiles
from envdoctor.probing.plan import PlannedProbe
from envdoctor.runtime.cache import digest, read_verified, write_atomically
from envdoctor.runtime.snapshot import Snapshot

Limits = dict[str, int]  # resource limits by name; what is not limited is absent

# Nodes that share a home folder may differ in a system library, and must not evict each other's entries.
_MAX_ENTRIES_PER_FINGERPRINT = 8
_MAX_AGE_SECONDS = 30 * 24 * 3600
_RLIMITS = ("AS", "DATA", "STACK", "NOFILE", "NPROC", "FSIZE", "CPU", "MEMLOCK")
_AMPLE_SHARED_MEMORY_BYTES = 2**30


class CachedResults(msgspec.Struct, frozen=True):
    """The results of earlier runs of the probes, and what those runs loaded."""

    results: tuple[ProbeResult, ...] = ()
    loaded: LoadedFiles = LoadedFiles()

    def results_for(self, probe: PlannedProbe) -> list[ProbeResult]:
        """Returns the probe's results, marked as cached. A probe that runs on each GPU has several."""
        own = [result for result in self.results if result.name == probe.name]
        return [replace(result, cached=True, needed=probe.needed) for result in own]


class _ResultsFile(msgspec.Struct, frozen=True):
    """One entry of the cache: results, and the state of the machine in which they were reached."""

    cached: CachedResults
    files: Snapshot
    search_digest: str
    limits: Limits


def get_results(folder: Path, limits: Limits) -> CachedResults:
    """Returns the newest results in the folder that are still valid, or empty ones."""
    for path in _newest_first(folder):  # listing the folder also makes NFS drop its stale view of it
        entry = read_verified(path, _ResultsFile)
        if (
            entry
            and is_as_generous(limits, entry.limits)
            and entry.search_digest == entry.cached.loaded.search_digest()
            and (files := entry.files.revalidate())
        ):
            if files is not entry.files:
                write_atomically(path, replace(entry, files=files))
            return entry.cached
    return CachedResults()


def put_results(folder: Path, cached: CachedResults, limits: Limits, started_ns: int) -> None:
    """Stores the results of a run that began at `started_ns`, unless a file that it loaded has changed since then."""
    entry = _ResultsFile(cached, cached.loaded.snapshot(), cached.loaded.search_digest(), limits)
    if cached.loaded.changed_since(started_ns):
        return
    write_atomically(folder / digest([entry.files.stamps, entry.search_digest, limits]), entry)
    _evict(folder)


def _evict(folder: Path) -> None:
    """Removes this fingerprint's oldest entries, and the folders of fingerprints that are no longer written to."""
    with suppress(OSError):
        for path in _newest_first(folder)[_MAX_ENTRIES_PER_FINGERPRINT:]:
            path.unlink()
        for other in folder.parent.iterdir():
            if other.stat().st_mtime < time.time() - _MAX_AGE_SECONDS:
                shutil.rmtree(other, ignore_errors=True)


def _newest_first(folder: Path) -> list[Path]:
    times = {}
    with suppress(OSError):
        for path in folder.iterdir():
            with suppress(OSError):  # another task's temporary file may be gone already
                times[path] = path.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)


def current_limits(environment: Environment) -> Limits:
    """Returns the resource limits under which the probes would run now."""
    limits = {
        "memory": environment.host_memory_mib,
        "pids": cgroup_limit("pids", "pids.max", "pids.max"),
        "shared memory": _free_shared_memory(),
    }
    return {name: value for name, value in limits.items() if value is not None} | _rlimits()


def is_as_generous(limits: Limits, earlier: Limits) -> bool:
    """Returns whether a pass under the earlier limits also holds under these."""
    # Each thread reserves a stack of this size, so a larger one can fail where a smaller one did not.
    if limits.get("RLIMIT_STACK") != earlier.get("RLIMIT_STACK"):
        return False
    return all(name in earlier and value >= earlier[name] for name, value in limits.items())


def _rlimits() -> Limits:
    if sys.platform == "win32":
        return {}
    import resource

    soft = {f"RLIMIT_{name}": resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0] for name in _RLIMITS}
    return {name: value for name, value in soft.items() if value != resource.RLIM_INFINITY}


def _free_shared_memory() -> int | None:
    """Returns the free bytes in /dev/shm, or None if they are ample. They vary, so they are rounded down."""
    if sys.platform != "linux":
        return None
    with suppress(OSError):
        if os.access("/dev/shm", os.W_OK):
            space = os.statvfs("/dev/shm")
            free = space.f_bavail * space.f_frsize
            if not space.f_blocks or free >= _AMPLE_SHARED_MEMORY_BYTES:  # one without a size limit reports no blocks
                return None
            return (1 << free.bit_length()) // 2  # a power of two
    return 0
