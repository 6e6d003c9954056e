"""Runs uv with the user's settings. Requirements reach it in a file, never as arguments and never through a shell."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from envdoctor.fix.pip_settings import pip_settings
from envdoctor.model.errors import EnvdoctorError
from envdoctor.runtime.process import Child

OUT_OF_TIME = "the time ran out; give a longer --timeout"
_LONGEST_MESSAGE = 700


class UvFailed(Exception):
    """uv refused. The message is its own."""


class NoUv(EnvdoctorError):
    def __init__(self) -> None:
        super().__init__("uv is not installed: pip install uv")


def _executable() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        if found := shutil.which("uv"):
            return found
        raise NoUv from None


class Uv:
    def __init__(self, prefix: str | None, scratch: Path, deadline: float) -> None:
        self.scratch, self.deadline = scratch, deadline
        self._settings = pip_settings(prefix)

    def run(self, *arguments: str | Path, best_of_all_indexes: bool = False) -> None:
        own = {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_WRAP": "1"}
        strategy = {"UV_INDEX_STRATEGY": "unsafe-best-match"} if best_of_all_indexes else {}
        command = [_executable(), "--color", "never", "--no-progress", *map(str, arguments)]
        with Child(command, {**self._settings.variables, **strategy, **os.environ, **own}) as child:
            try:
                child.receive(self.deadline)  # it sends nothing, so this is the wait for its end
            except TimeoutError:
                raise UvFailed(OUT_OF_TIME) from None
            if (status := child.exit_status()) != 0:
                raise UvFailed(_message(child.stderr_tail()) or f"uv ended with status {status}")

    def pip(self, verb: str, lines: Iterable[str], index_url: str | None, *options: str | Path) -> None:
        """`compile` or `install` these lines of a requirements file."""
        extra = [f"--extra-index-url {index_url}"] if index_url and not self._settings.no_index else []
        file = self.file("requirements.in", [*self._settings.sources, *extra, *self._settings.constraints, *lines])
        source = [file] if verb == "compile" else ["--requirement", file]
        self.run("pip", verb, *source, *options, best_of_all_indexes=bool(extra))

    def install(self, python: str, pins: Sequence[str], index_url: str | None) -> None:
        """Exactly these, whatever is there and whatever they require."""
        if pins:
            self.pip("install", pins, index_url, "--python", python, "--no-deps", *_each_again(pins))

    def uninstall(self, python: str, names: Sequence[str]) -> None:
        if names:
            self.run("pip", "uninstall", "--python", python, "--requirement", self.file("remove.txt", names))

    def file(self, name: str, lines: Iterable[str]) -> str:
        (self.scratch / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return str(self.scratch / name)


def _each_again(pins: Sequence[str]) -> list[str]:
    return [f"--reinstall-package={pin.partition('==')[0]}" for pin in pins]


def _message(said: str) -> str:
    start = re.search(r"^\s*(error:|\N{MULTIPLICATION SIGN})", said, re.MULTILINE)
    text = " ".join(re.sub("[\u2500-\u25ff]", " ", said[start.end() if start else 0 :]).split())
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    half = _LONGEST_MESSAGE // 2
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:half]} ... {text[-half:]}"
