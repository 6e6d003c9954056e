"""Looks at a job's live processes, for a Python that lacks the hook and for one that runs in the background."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from envdoctor.dryrun.events import JobRecord

_CONFIRM_SECONDS = 0.3  # between fork and exec, a child has its parent's libraries and no hook of its own
_START_SECONDS = 0.3  # for a background command to become a Python
_SHOWN_LENGTH = 100


class ProcessWatch:
    """Remembers what earlier polls of one attempt saw."""

    def __init__(self, scratch: Path, record: JobRecord) -> None:
        self._scratch, self._record = scratch, record
        self._unhooked_since: dict[int, float] = {}
        self._last_python: float | None = None

    def unhooked_command(self, pids: Iterable[int]) -> str | None:
        """Returns the command line of a process that has loaded torch without the hook. It would train at full size."""
        now = time.monotonic()
        # The hook opens a file for each process's stack, after a fork too.
        suspects = [pid for pid in pids if not (self._scratch / f"stack-{_own_pid(pid)}.txt").exists()]
        loaded = [pid for pid in suspects if "/libtorch_python." in _proc(pid, "maps")]
        self._unhooked_since = {pid: self._unhooked_since.get(pid, now) for pid in loaded}
        for pid, since in self._unhooked_since.items():
            if now - since >= _CONFIRM_SECONDS:
                program, *arguments = _proc(pid, "cmdline").split("\0")
                return " ".join(" ".join([Path(program).name, *arguments]).split())[:_SHOWN_LENGTH]
        return None

    def goes_on_in_background(self, pids: Iterable[int]) -> bool:
        """Whether the work of a command that has exited is still to come, as after `nohup python train.py &`."""
        pids, record, now = list(pids), self._record, time.monotonic()
        if record.training or record.failures:  # what is left may be a monitor, which never ends
            return any(_own_pid(pid) in record.working for pid in pids)
        if self._last_python is None or any(_own_pid(pid) in record.interpreters or _is_python(pid) for pid in pids):
            self._last_python = now
        return bool(pids) and now - self._last_python < _START_SECONDS


def _proc(pid: int, name: str) -> str:
    with suppress(OSError):  # it has exited
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    return ""


def _is_python(pid: int) -> bool:
    return "python" in Path(_proc(pid, "cmdline").partition("\0")[0]).name


def _own_pid(pid: int) -> int:
    """Returns a process's id as it sees it, in the containment's namespace."""
    found = re.search(r"(?m)^NSpid:.*?(\d+)$", _proc(pid, "status"))
    return int(found[1]) if found else pid
