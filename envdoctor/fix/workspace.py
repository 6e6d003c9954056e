"""The temporary folder of one run of fix. It holds the resolver's files, the overlays, and copies of piped inputs."""

import errno
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from envdoctor.model.errors import EnvdoctorError
from envdoctor.pipeline.request import Request
from envdoctor.runtime.cleanup import ManagedResource
from envdoctor.runtime.files import STDIN, read_text


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a temporary folder. A full disk during the block becomes an error that says what to do."""
    make = partial(tempfile.mkdtemp, prefix="envdoctor-fix-")
    remove = partial(shutil.rmtree, ignore_errors=True)
    try:
        temporary = ManagedResource(make, remove)
    except OSError as error:
        raise EnvdoctorError(f"fix cannot create a temporary folder ({error}); set TMPDIR to a writable one") from None
    with temporary as folder:
        try:
            yield Path(folder)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise EnvdoctorError(
                f"fix has no room in {Path(folder).parent} ({error.strerror}); set TMPDIR to a folder with space"
            ) from None


def with_rereadable_inputs(request: Request, scratch: Path) -> Request:
    """Returns the request with its piped inputs copied to files, since fix reads its inputs more than once."""

    def copy_pipes(paths: tuple[str, ...], kind: str) -> Iterator[str]:
        for number, path in enumerate(paths, start=1):
            if path == STDIN or Path(path).is_fifo():
                copy = scratch / f"piped-{kind}-{number}"
                copy.write_text(read_text(path), encoding="utf-8")
                yield str(copy)
            else:
                yield path

    pastes = request.pastes
    if request.job_files or request.command:  # only then are the pastes read a second time
        pastes = tuple(copy_pipes(pastes, "paste"))
    return replace(request, job_files=tuple(copy_pipes(request.job_files, "job")), pastes=pastes)
