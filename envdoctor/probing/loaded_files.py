"""The files and variables that a run of probes rested on, and whether they still are as they were."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from envdoctor.probing.variables import worker_variables
from envdoctor.runtime.cache import digest
from envdoctor.runtime.snapshot import Snapshot, change_time_ns

# Every node has its own copy of these, with the same modification time and another change time.
_OF_THE_SYSTEM = ("/usr/", "/lib/", "/lib64/", "/bin/")
_IMPORTABLE = (".py", ".pyc", ".pyd", ".pth", ".egg", ".egg-link", "-info")
# Libraries read these to label their output, or for what the fingerprint has in a form that lasts longer.
_OF_THE_SESSION = ("PWD", "OLDPWD", "TERM", "COLORTERM", "COLUMNS", "LINES", "CUDA_VISIBLE_DEVICES")
_OF_THE_SCHEDULER = ("SLURM_", "PBS_", "LSB_")


class Footprint(Struct, frozen=True):
    files: frozenset[str] = frozenset()  # that were loaded, with the data beside them
    folders: frozenset[str] = frozenset()  # of packages: these change when an entry comes or goes
    searched: frozenset[str] = frozenset()  # for modules and libraries; a job's logs may lie there too
    variables: frozenset[str] = frozenset()  # that Python code asked for

    def __or__(self, other: "Footprint") -> "Footprint":
        return Footprint(
            self.files | other.files,
            self.folders | other.folders,
            self.searched | other.searched,
            self.variables | other.variables,
        )

    def snapshot(self) -> Snapshot:
        return Snapshot.capture(sorted(self.files | self.folders), node_local=_OF_THE_SYSTEM)

    def surroundings(self) -> str:
        """A digest of what the searched folders hold and what the variables are set to."""
        listings = [_loadable(folder) for folder in sorted(self.searched)]
        variables = worker_variables("", {})
        return digest(ascii((listings, [variables.get(name) for name in sorted(self.variables)])))

    def changed_since(self, moment_ns: int) -> bool:
        """If so, the probes may have seen a file other than the one that is there now."""
        now = time.time_ns()
        return any(moment_ns <= change_time_ns(file) <= now for file in self.files)


def read_footprint(scratch: str) -> Footprint | None:
    """From the notes that the workers and their ranks have left."""
    notes = [json.loads(path.read_bytes()) for path in Path(scratch).glob("*.loaded")]
    if not notes:
        return None
    temporary = scratch, os.path.realpath(scratch)

    def lasting(paths: list[str]) -> set[str]:
        return {path for path in paths if os.path.isabs(path) and not path.startswith(temporary)}  # noqa: PTH117

    def noted(kind: str) -> set[str]:
        return lasting([path for note in notes for path in note[kind]])

    modules, path = noted("modules"), noted("path")
    packages = {str(Path(module).parent) for module in modules if not module.endswith("pyvenv.cfg")} - path
    data = {str(file) for folder in packages for file in _files_in(folder) if file.suffix != ".py"}
    path_files = {str(file) for folder in path for file in _files_in(folder) if file.suffix == ".pth"}
    archives = {entry for entry in path if os.path.isfile(entry)}  # noqa: PTH113 - never raises
    variables = {name for note in notes for name in note["variables"]}.difference(_OF_THE_SESSION)
    return Footprint(
        frozenset(modules | noted("libraries") | data | path_files | archives),
        frozenset(folder for folder in packages if not folder.startswith(_OF_THE_SYSTEM)),
        frozenset(path | lasting(os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))),
        frozenset(name for name in variables if not name.startswith(_OF_THE_SCHEDULER)),
    )


def _files_in(folder: str) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry) for entry in entries if entry.is_file()]
    return []


def _loadable(folder: str) -> list[str]:
    """Where the folder really is, and what in it could be loaded in place of something else."""
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        return [
            os.path.realpath(folder),
            *sorted(
                f"{entry.name} {os.readlink(entry) if entry.is_symlink() else ''}"  # noqa: PTH115 - Path is slow
                for entry in entries
                if entry.name.endswith(_IMPORTABLE)
                or ".so" in entry.name
                or (entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir())
            ),
        ]
    return []
