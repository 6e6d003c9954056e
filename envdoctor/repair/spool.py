"""Fix reads its inputs for every trial, which a pipe does not allow."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from envdoctor.knowledge.files import STDIN, read_text
from envdoctor.pipeline import Request


def rereadable(request: Request, scratch: Path) -> Request:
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
