"""Running envdoctor as its users do, and reading its answers."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.support.stacks import empty_environment, site_packages

DATA = Path(__file__).parents[1] / "data"
COMMAND = [sys.executable, "-m", "envdoctor"]


def run(*arguments, stdin="", cwd=None, under=(), **variables):
    """`under` is a command that starts envdoctor. A variable of None is unset."""
    return subprocess.run(
        [*map(str, [*under, *COMMAND, *arguments])],
        input=stdin,
        capture_output=True,
        text=True,
        cwd=cwd,
        env={name: str(value) for name, value in {**os.environ, **variables}.items() if value is not None},
    )


def shell(script):
    """For `under`: a line of sh, in which "$@" is envdoctor."""
    return ["sh", "-c", script, "sh"]


def report(*arguments, launch=(), **options):
    """The JSON report, with the exit status under "status"."""
    done = run(*arguments, "--format", "json", *(("--", *launch) if launch else ()), **options)
    assert done.returncode in (0, 1), done.stderr
    assert done.stderr == ""
    assert "check-crashed" not in done.stdout, done.stdout
    return json.loads(done.stdout) | {"status": done.returncode}


def refusal(*arguments, **options):
    """What envdoctor says when it cannot do its job."""
    done = run(*arguments, **options)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Traceback" not in done.stderr
    assert "fault in envdoctor" not in done.stderr
    return done.stderr


def settings(**facts):
    return [word for key, value in facts.items() for word in ("--set", f"{key}={value}")]


def problems(answer):
    """The errors and warnings, as {id: severity}."""
    return {found["id"]: found["severity"] for found in answer["findings"] if found["severity"] != "info"}


def finding(answer, finding_id):
    matches = [found for found in answer["findings"] if found["id"] == finding_id]
    assert len(matches) == 1, answer["findings"]
    return matches[0]


def statuses(answer):
    return {probe["name"]: probe["status"] for probe in answer["probes"]}


def processes_with(marker):
    """The live processes whose environment holds this text."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            if str(marker).encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Venv:
    """A real virtual environment, filled with hand-written metadata."""

    def __init__(self, folder):
        self.folder = folder
        self.python = empty_environment(folder)
        self.site = site_packages(folder)

    def add(self, name, version, *requires, **files):
        info = self.site / f"{name}-{version}.dist-info"
        info.mkdir()
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        (info / "METADATA").write_text("\n".join(lines + [f"Requires-Dist: {need}" for need in requires]) + "\n")
        for file, text in files.items():
            (info / file.replace("_json", ".json")).write_text(text)
        return info

    def add_torch(self, version, architectures=None, **build):
        """The files that say how a torch was built, without the torch."""
        self.add("torch", version.partition("+")[0])
        (self.site / "torch" / "lib").mkdir(parents=True)
        (self.site / "torch" / "__init__.py").write_text("raise SystemExit('torch was imported')")
        lines = [f"{name}: Optional[str] = {build.get(name)!r}" for name in ("cuda", "hip", "xpu")]
        (self.site / "torch" / "version.py").write_text("\n".join([f"__version__ = {version!r}", *lines]))
        if architectures:
            source = (
                f'const char *other(void) {{ return "sm_12"; }} const char *list(void) {{ return "{architectures}"; }}'
            )
            library = self.site / "torch" / "lib" / "libtorch_python.so"
            subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True)
        return self

    def report(self, *arguments, **options):
        return report("--python", self.python, "--no-probes", *arguments, **options)


def only(*names):
    return [word for name in names for word in ("--probe", name)]
