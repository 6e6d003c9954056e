"""The temporary folder of one fix: the resolver's files, the overlays, and copies of piped inputs."""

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
    make, remove = partial(tempfile.mkdtemp, prefix="envdoctor-fix-"), partial(shutil.rmtree, ignore_errors=True)
    try:
        temporary = ManagedResource(make, remove)
    except OSError as error:
        raise EnvdoctorError(f"fix needs a temporary folder; set TMPDIR ({error})") from None
    with temporary as folder:
        try:
            yield Path(folder)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise EnvdoctorError(
                f"fix has no room in {Path(folder).parent} ({error.strerror}); set TMPDIR to a folder that has"
            ) from None


def rereadable(request: Request, scratch: Path) -> Request:
    """Fix reads its inputs for every trial, which a pipe does not allow."""

    def kept(paths: tuple[str, ...], kind: str) -> Iterator[str]:
        for number, path in enumerate(paths, start=1):
            if path == STDIN or Path(path).is_fifo():
                copy = scratch / f"piped-{kind}-{number}"
                copy.write_text(read_text(path), encoding="utf-8")
                yield str(copy)
            else:
                yield path

    pastes = tuple(kept(request.pastes, "paste")) if request.job_files or request.command else request.pastes
    return replace(request, job_files=tuple(kept(request.job_files, "job")), pastes=pastes)
