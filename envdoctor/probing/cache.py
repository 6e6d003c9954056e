"""The results of earlier runs of the probes, for one fingerprint."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from envdoctor.model.probe import ProbeResult
from envdoctor.probing.limits import Limits, allows_as_much
from envdoctor.probing.loaded_files import Footprint
from envdoctor.runtime.cache import digest, read_verified, write_atomically
from envdoctor.runtime.snapshot import Snapshot

# Nodes that share a home folder may differ in a system library, and must not push one another out.
_MOST_STATES = 8
_FORGOTTEN_AFTER_SECONDS = 30 * 24 * 3600


class Kept(msgspec.Struct, frozen=True):
    results: tuple[ProbeResult, ...] = ()
    footprint: Footprint = Footprint()

    def of(self, name: str, needed: bool) -> list[ProbeResult]:
        return [replace(each, cached=True, needed=needed) for each in self.results if each.name == name]


class _Entry(msgspec.Struct, frozen=True):
    """Results, with the state that their footprint was in."""

    kept: Kept
    files: Snapshot
    surroundings: str
    limits: Limits


def recall(folder: Path, limits: Limits) -> Kept:
    """The newest results that still hold. Listing the folder also makes NFS look afresh."""
    for path in _newest_first(folder):
        entry = read_verified(path, _Entry)
        if (
            entry
            and allows_as_much(limits, entry.limits)
            and entry.surroundings == entry.kept.footprint.surroundings()
            and (files := entry.files.revalidate())
        ):
            if files is not entry.files:
                write_atomically(path, replace(entry, files=files))
            return entry.kept
    return Kept()


def keep(folder: Path, kept: Kept, limits: Limits, started_ns: int) -> None:
    entry = _Entry(kept, kept.footprint.snapshot(), kept.footprint.surroundings(), limits)
    if kept.footprint.changed_since(started_ns):
        return
    write_atomically(folder / digest([entry.files.stamps, entry.surroundings, limits]), entry)
    with suppress(OSError):
        for path in _newest_first(folder)[_MOST_STATES:]:
            path.unlink()
        for other in folder.parent.iterdir():
            if other.stat().st_mtime < time.time() - _FORGOTTEN_AFTER_SECONDS:
                shutil.rmtree(other, ignore_errors=True)


def _newest_first(folder: Path) -> list[Path]:
    times = {}
    with suppress(OSError):
        for path in folder.iterdir():
            with suppress(OSError):  # a draft comes and goes
                times[path] = path.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)
