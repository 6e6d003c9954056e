"""Reads the stack that faulthandler writes when a signal kills a Python process of the job."""

import linecache
import re
from collections.abc import Container, Iterator, Mapping
from pathlib import Path

from envdoctor.dryrun.stacks import dumped_frames
from envdoctor.logs.reader import parse_log
from envdoctor.model.dry_run import JobFailure, JobFrame, Stage

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.+)")
_OF_PYTHON = re.compile(r"<(?!string>)|.*/lib/python3[^/]*/")


def crashes(scratch: Path, stages: Mapping[int, Stage], training: Container[int]) -> Iterator[tuple[int, JobFailure]]:
    """Yields each process that crashed, with its failure."""
    for path in sorted(scratch.glob("crash-*.txt")):
        dump = path.read_text(errors="replace")
        if dump and (failure := parse_log(dump.splitlines(), path.name).failure):
            frames = [_frame(file, int(line), name) for file, line, name in dumped_frames(dump)]
            pid = int(path.stem.removeprefix("crash-"))
            stage, model_ran = stages.get(pid, "start"), pid in training
            yield pid, JobFailure(failure=failure, frames=tuple(reversed(frames)), stage=stage, model_ran=model_ran)


def _frame(file: str, line: int, function: str) -> JobFrame:
    if installed := _INSTALLED.match(file):
        return JobFrame(installed[1], line, function, "library")
    if _OF_PYTHON.match(file):
        return JobFrame(Path(file).name, line, function, "python")
    return JobFrame(file.removeprefix(f"{Path.cwd()}/"), line, function, "user", linecache.getline(file, line).strip())
