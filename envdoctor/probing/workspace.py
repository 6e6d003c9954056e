"""Where workers run: an interpreter, its devices, and a temporary folder for all that they write."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.failure import Failure
from envdoctor.probing.device import Target, target_of
from envdoctor.probing.variables import gpu_names, suspect_variables
from envdoctor.runtime.cleanup import ManagedResource

NO_ROOM = "the temporary folder is full or read-only; set TMPDIR to another"
_ENOUGH_BYTES = 8 * 2**20  # for any one file of a probe
_REMOVAL_PAUSES = (0, 0.05, 0.5)  # seconds: ranks die a moment after their worker, and may write until then


class Site(NamedTuple):
    executable: str
    scratch: str
    target: Target
    gpus: list[str]
    libraries: Mapping[str, bool | None] = {}  # those that the job does not import, or may not (None)
    suspect_variables: Mapping[str, str] = {}
    required: tuple[str, ...] = ()  # a probe is skipped if one of these cannot be found

    def lacked_room(self, failure: Failure) -> bool:
        """Then the failure says nothing about the stack. Not every library names the cause, so the folder is tried."""
        if failure.root.exception.endswith(("ImportError", "ModuleNotFoundError")):
            return False
        try:
            with tempfile.TemporaryFile(dir=self.scratch) as file:
                file.write(bytes(_ENOUGH_BYTES))
        except OSError:
            return True
        return False


@contextmanager
def site_for(environment: Environment) -> Iterator[Site]:
    """Raises EnvdoctorError if no temporary folder is to be had."""
    assert environment.interpreter
    try:
        folder = ManagedResource(lambda: tempfile.mkdtemp(prefix="envdoctor-"), _remove)
    except OSError:
        raise EnvdoctorError(NO_ROOM) from None
    with folder as scratch:
        target = target_of(environment)
        gpus = gpu_names(len(environment.gpus or ())) if target == "gpu" else []
        libraries = {**dict.fromkeys(environment.maybe_imported), **dict.fromkeys(environment.not_imported, False)}
        yield Site(environment.interpreter, scratch, target, gpus, libraries, suspect_variables(environment))


def _remove(folder: str) -> None:
    for pause in _REMOVAL_PAUSES:
        if os.path.lexists(folder):
            time.sleep(pause)
            shutil.rmtree(folder, ignore_errors=True)
