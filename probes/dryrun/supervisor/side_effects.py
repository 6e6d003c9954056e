"""Finds errors in the job's output that the containment may have caused, so that the job is not blamed for them."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from ..shadow import Shadow
from . import gateway
from .plan import Plan, report_change, send

_OUTPUT_READ_BYTES = 2**14
_FULL_BELOW_BYTES = 2**22
_NO_SPACE = r"No space left on device|Disk quota exceeded"
_OF_THE_OVERLAY = (
    r"Value too large for defined data type|Invalid cross-device link|Device or resource busy|Input/output error|"
    r"Too many levels of symbolic links"
)
_OF_THE_GUARD = r"Interrupted system call"
_OF_THE_NETWORK = r"Connection refused|Network is unreachable|Could not resolve|Temporary failure in name resolution"
_OF_RELATIVE_TO = r"is not in the subpath of|does not start with"
_ABSOLUTE_PATH = r"""(?<![\w./])/[^\s'"`:,()\u2019]+"""


def report_side_effects(plan: Plan) -> None:
    """Call it when the job has ended, before its writes are removed."""
    output = _end_of_output()
    if re.search(_NO_SPACE, output) or shutil.disk_usage(plan.scratch).free < _FULL_BELOW_BYTES:
        folder = Path(plan.scratch).parent
        send(event="stopped", reason=f"{folder} is full. Set TMPDIR to a folder with more room")
    is_overlay = plan.containment == "overlay"
    if found := re.search(f"{_OF_THE_GUARD}|{_OF_THE_OVERLAY}" if is_overlay else _OF_THE_GUARD, output):
        report_change("files", f"the containment may have caused the error '{found[0]}'")
    if is_overlay and not gateway.met_an_error.is_set() and (found := re.search(_OF_THE_NETWORK, output)):
        report_change("network", f"the containment may have caused the error '{found[0]}'")
    if not is_overlay:
        _report_shadow(Shadow(plan.scratch), output)


def _report_shadow(shadow: Shadow, output: str) -> None:
    """Reports a path of the shadow that met a real one, and a file that native code missed because it reads past it."""
    if re.search(rf"ValueError: .*{re.escape(shadow.root)}.*", output) and re.search(_OF_RELATIVE_TO, output):
        report_change("files", "the working directory had another path")
    for line in re.findall(
        r"(?im)^.*(?:no such|not exist|nonexistent|not found|can(?:not|'t)|unable|failed).*$", output
    ):
        for path in re.findall(_ABSOLUTE_PATH, line):
            with suppress(OSError, ValueError):
                if not os.path.lexists(path) and Path(shadow.prepare(path, "read")).exists():
                    report_change("files", f"{path} was written elsewhere, and a program may not have found it")


def _end_of_output() -> str:
    if not (log := Path("/proc/self/fd/2")).is_file():
        return ""
    with log.open("rb") as output:
        output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_READ_BYTES, 0))
        return output.read().decode(errors="replace")
