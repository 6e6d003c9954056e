"""Runs one attempt of a dry run under each mechanism of containment, without the check that comes before it."""

import functools
import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.dry_runs import path_with
from tests.support.kernels import under

JOBS = Path(__file__).parents[1] / "data" / "containment"
# What the kernel is made to lack, and the containment that envdoctor must then choose.
KERNELS = {
    "overlay": ((), "overlay"),
    "old-overlay": (("no-seccomp", "no-mount-setattr"), "overlay"),
    "landlock": (("no-namespaces",), "landlock"),
    "old-landlock": (("no-namespaces",), "landlock"),
    "seccomp-only": (("no-namespaces", "no-landlock"), "none"),
    "nothing": (("no-namespaces", "no-landlock", "no-seccomp"), "none"),
}
_FIRST_ABI = [
    *("strace", "-fqq", "--seccomp-bpf", "-o", os.devnull, "-e", "trace=landlock_create_ruleset"),
    *("-e", "inject=landlock_create_ruleset:retval=1:when=1"),
]
_ATTEMPT = """
import json, sys, time
from envdoctor.dryrun.attempt import AttemptSettings, Watchers, run_attempt
from envdoctor.dryrun.ending import failure_of
from envdoctor.dryrun.sandbox.process import choose_containment
import msgspec
containment = choose_containment(uncontained=True)
settings = AttemptSettings(containment=containment, simulate_cuda=False, gpus=0, memory_limit=2**33, row_seconds=1)
made = run_attempt(sys.argv[1:], None, settings, time.monotonic() + 300, Watchers(lambda _: None, lambda _: None))
print(msgspec.json.encode({
    "containment": containment, "status": made.status, "output": made.output.decode(errors="replace"),
    "changes": [[change.kind, change.detail] for change in made.record.changes], "gaps": list(made.record.gaps),
    "stopped": made.record.stopped, "failure": failure_of(made),
}).decode())
"""


@functools.cache
def _skip_unless_offered(containment):
    if containment == "overlay":
        trial = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "true"]
    else:
        trial = [
            sys.executable,
            "-S",
            "-c",
            "import ctypes, sys; sys.exit(ctypes.CDLL(None).syscall(444, 0, 0, 1) < 1)",
        ]
    if containment != "none" and (not shutil.which(trial[0]) or subprocess.run(trial, capture_output=True).returncode):
        pytest.skip(f"this machine does not offer {containment}")


def on_kernel(kernel, *, user=False):
    """The start of a command that runs on one of KERNELS."""
    options, containment = KERNELS[kernel]
    _skip_unless_offered(containment)
    if user and os.geteuid():
        pytest.skip("only root can set up the files of several users")
    if kernel != "old-landlock":
        return under(*options, *["user"] * user)
    if not shutil.which("strace"):
        pytest.skip("strace has Landlock report its first ABI")
    return [*_FIRST_ABI, *under(*options)]


def attempt(folder, kernel, *command, user=False, before=(), python=sys.executable, **variables):
    """How the command went. `result` is the JSON that the job printed after "RESULT "."""
    words = [*before, *on_kernel(kernel, user=user), sys.executable, "-c", _ATTEMPT, *command]
    variables = {**os.environ, "PATH": path_with(python), **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run(list(map(str, words)), cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    made = json.loads(done.stdout)
    assert made["containment"] == KERNELS[kernel][1]
    return made | {"result": result_in(made["output"])}


def result_in(output):
    lines = [line.removeprefix("RESULT ") for line in output.splitlines() if line.startswith("RESULT ")]
    return json.loads(lines[-1]) if lines else None


def details(made, kind):
    return [detail for found, detail in made["changes"] if found == kind]


@contextmanager
def open_folder():
    """A temporary folder that any user can reach, unlike pytest's."""
    with tempfile.TemporaryDirectory(prefix="contained-") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder).resolve()


def snapshot(folder):
    """Everything about the files that a write, a chmod or a new link would change."""
    found = {}
    for path in [folder, *folder.rglob("*")]:
        status = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else None
        found[path] = (status.st_mode, status.st_uid, status.st_mtime_ns, status.st_ctime_ns, content)
    return found
