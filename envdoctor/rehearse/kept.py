"""The results of earlier runs of the probes, for one fingerprint."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from envdoctor.knowledge.cache import read_whole, write_whole
from envdoctor.model.probe import ProbeResult
from envdoctor.rehearse.footprint import Footprint

# Nodes that share a home folder may differ in a system library, and must not push one another out.
_MOST_STATES = 8
_FORGOTTEN_AFTER_SECONDS = 30 * 24 * 3600


class Kept(msgspec.Struct, frozen=True):
    results: tuple[ProbeResult, ...] = ()
    footprint: Footprint = Footprint()

    def of(self, name: str, needed: bool) -> list[ProbeResult]:
        return [replace(each, cached=True, needed=needed) for each in self.results if each.name == name]


def recall(folder: Path) -> Kept:
    """Each file is named after the state that its footprint was in. Listing them also makes NFS look afresh."""
    for path in _newest_first(folder):
        if (kept := read_whole(path, Kept)) and kept.footprint.state() == path.name:
            return kept
    return Kept()


def keep(folder: Path, kept: Kept, started_ns: int) -> None:
    state = kept.footprint.state()
    if kept.footprint.changed_since(started_ns):
        return
    write_whole(folder / state, kept)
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
