"""Turns an exception into the data that envdoctor matches against the rules' symptoms."""

from __future__ import annotations

import re
import traceback

_LIBRARY_FILE = re.compile(r".*(?:site|dist)-packages/(.+)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# load_state_dict lists each missing key before the unexpected ones, which would then be cut off.
_MANY_MISSING_KEYS = re.compile(r'(Missing key\(s\) in state_dict: (?:"[^"]*", ){3})(?:"[^"]*", )+')
_MAX_CHAIN_DEPTH = 8
_MAX_MESSAGE_LENGTH = 4000
_MAX_FRAMES = 40


class WrongResult(Exception):
    """A probe's assertion failed: the libraries raised no error, and still did not do their work."""

    def __init__(self, assertion: str, problem: str) -> None:
        super().__init__(problem)
        self.assertion = assertion


def serialize_failure(error: BaseException, depth: int = 1) -> dict[str, object]:
    """Returns the exception and its causes, with the encoded field names of envdoctor's Failure."""
    frames = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = _library_file(frame.f_code.co_filename, frame.f_globals.get("__name__") or "")
        if file:
            frames.append({"file": file, "line": line or 0, "function": frame.f_code.co_name})
    message = _MANY_MISSING_KEYS.sub(r"\1..., ", _COLOUR.sub("", str(error)))[:_MAX_MESSAGE_LENGTH]
    cause = _cause(error)
    return {
        "exception": type(error).__name__,
        "message": message.encode(errors="replace").decode(),  # without lone surrogates
        "frames": frames[-_MAX_FRAMES:],
        "cause": serialize_failure(cause, depth + 1) if cause and depth < _MAX_CHAIN_DEPTH else None,
        "internal:assertion": error.assertion if isinstance(error, WrongResult) else None,
    }


def _cause(error: BaseException) -> BaseException | None:
    if error.__cause__ or error.__suppress_context__:
        return error.__cause__
    # An error that was being handled is often an expected one, so it counts only behind a failed import.
    if isinstance(error, ImportError) and isinstance(error.__context__, ImportError):
        return error.__context__
    return None


def _library_file(path: str, module: str) -> str | None:
    """Returns the path below site-packages or within a checkout, or None for Python's own files and the probes'."""
    path = path.replace("\\", "/")
    package = module.partition(".")[0]
    if package in ("envdoctor_probes", "importlib", "__main__") or path.startswith("<"):
        return None
    installed = _LIBRARY_FILE.match(path)
    if installed:
        return installed.group(1)
    in_checkout = f"/{package}/" in path and not re.search(r"/lib/python3[^/]*/|/Lib/", path)
    return path[path.rindex(f"/{package}/") + 1 :] if in_checkout else None
