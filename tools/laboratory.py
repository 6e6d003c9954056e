"""Resolves and installs combinations of releases in one throwaway environment, and runs a real fine-tune in each."""

import fcntl
import importlib.metadata
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

from packaging.utils import canonicalize_name

from tests.support.stacks import OVERRIDES, ROOT, shared_torch, torch_environment
from tools.rows import Row, append_row, read_rows, row_id

CORE = ["transformers", "peft", "accelerate", "datasets"]
WORKLOAD = Path(__file__).with_name("workload.py")
_BYTECODE = ROOT / "bytecode"
_LOG_CHARACTERS = 4000
_RUN_SECONDS = 900
_VARIABLES = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}


class Refused(Exception):
    """The resolver or the installer does not accept a combination."""


class Laboratory:
    """Builds combinations of packages beside the borrowed torch, and runs a real fine-tune in them."""

    def __init__(self, folder: Path, results: Path) -> None:
        self._folder, self._results = folder, results
        self._python = torch_environment(folder / "venv")
        borrowed = importlib.metadata.distributions(path=[str(shared_torch())])
        self._borrowed = {str(canonicalize_name(package.name)): package.version for package in borrowed}
        self._known = {row.id: row for row in read_rows(results)} if results.exists() else {}

    def resolve(
        self, requirements: Iterable[str], day: date | None = None, *options: str, forced: Iterable[str] = ()
    ) -> dict[str, str]:
        """What installing these on that day gave, apart from torch. `forced` overrules what packages declare."""
        if day:
            # The borrowed torch needs a typing-extensions of its own time.
            current = f"typing-extensions={date.today() + timedelta(days=1)}"
            options += ("--exclude-newer", str(day), "--exclude-newer-package", current)
        (self._folder / OVERRIDES).write_text((self._folder / "venv" / OVERRIDES).read_text() + "\n".join(forced))
        pins = self._uv("compile", requirements, "--no-header", "--no-annotate", "--overrides", OVERRIDES, *options)
        return dict(re.findall(r"^(\S+)==(\S+)", pins, re.MULTILINE))

    def measure(self, pins: dict[str, str], script: str | None = None) -> Row:
        """Runs the fine-tune, or another script, with exactly these packages, unless the results already have it."""
        packages = dict(sorted({**self._borrowed, **pins}.items()))
        name = row_id(packages, script or "")
        if name not in self._known:
            self._uv("sync", [f"{package}=={version}" for package, version in pins.items()], "--quiet")
            works, stage, log = self._run(script or WORKLOAD.read_text())
            self._known[name] = Row(name, ".".join(platform.python_version_tuple()[:2]), packages, works, stage, log)
            append_row(self._results, self._known[name])
        return self._known[name]

    def _uv(self, verb: str, requirements: Iterable[str], *options: str) -> str:
        command = [sys.executable, "-m", "uv", "pip", verb, "-", "--python", str(self._python), "--no-build", *options]
        done = subprocess.run(command, input="\n".join(requirements), capture_output=True, text=True, cwd=self._folder)
        if done.returncode:
            raise Refused(" ".join(done.stderr.split()))
        return done.stdout

    def _run(self, script: str) -> tuple[bool, str, str]:
        _BYTECODE.mkdir(exist_ok=True)
        with (_BYTECODE / "lock").open("w") as lock, tempfile.TemporaryDirectory(dir=self._folder) as home:
            fcntl.flock(lock, fcntl.LOCK_EX)  # commands that run side by side take turns
            Path(home, "train.py").write_text(script)
            shutil.copy(WORKLOAD.with_name("quick_start.py"), home)
            done = subprocess.run(
                [self._python, "-B", "quick_start.py", _BYTECODE, "train.py"],
                cwd=home,
                env={"PATH": os.defpath, "HOME": home, "TMPDIR": home, **_VARIABLES},
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_RUN_SECONDS,
            )
        stage = ["import", *re.findall(r"^STAGE (\w+)$", done.stdout, re.MULTILINE)][-1]
        if done.returncode == 0:
            return True, stage, ""
        log = done.stderr + (f"Killed by signal {-done.returncode}\n" if done.returncode < 0 else "")
        log = log.replace(str(shared_torch()), "/home/user/venv/lib/site-packages")
        return False, stage, log.replace(home, "/home/user").replace(str(self._folder), "/home/user")[-_LOG_CHARACTERS:]


@contextmanager
def laboratory(results: Path) -> Iterator[Laboratory]:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that `kill` cleans up too
    with tempfile.TemporaryDirectory(prefix="envdoctor-measure-") as folder:
        yield Laboratory(Path(folder), results)
