"""Times envdoctor with ten times the rules, installed packages or log, and prints a Markdown table."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import distributions
from pathlib import Path

from logs import MB, STEPS, TRACEBACK

RUNS = int(os.environ.get("RUNS", 3))
RULES = sorted(path for path in (Path(__file__).parent.parent / "rules").glob("*/*.toml") if path.parent.name != "data")
# A comment in each copy's pattern, so that it is compiled anew as another rule's would be.
PATTERN = re.compile(r"""^pattern = ['"]+(?:\(\?[a-z]+\))?""", re.MULTILINE)
INSTALLED = len(list(distributions()))


def more_rules(folder: Path) -> Path:
    folder.mkdir()
    for path in RULES:
        for copy in range(9):
            text = PATTERN.sub(rf"\g<0>(?#{copy})", path.read_text(encoding="utf-8"))
            (folder / f"{path.stem}-{copy}.toml").write_text(text, encoding="utf-8")
    return folder


def more_packages(folder: Path) -> Path:
    """Each has a hundred files, and requires torch and the ten before it."""
    for number in range(9 * INSTALLED):
        name = f"filler{number}"
        files = [f"{name}/__init__.py", *(f"{name}/part{part}.py" for part in range(99))]
        requires = ["torch>=1", *(f"filler{other}>=1.0" for other in range(max(number - 10, 0), number))]
        (folder / name).mkdir(parents=True)
        for file in files:
            (folder / file).touch()
        (record := folder / f"{name}-1.0.dist-info").mkdir()
        (record / "RECORD").write_text("".join(f"{file},,0\n" for file in files))
        fields = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {r}" for r in requires)]
        (record / "METADATA").write_text("\n".join(fields))
    return folder


def log(path: Path, megabytes: int) -> Path:
    steps = STEPS.encode() * (megabytes * MB // len(STEPS.encode()))
    path.write_bytes(steps + TRACEBACK.encode())
    return path


def seconds(words: list[str | Path], cache: Path, **variables: str) -> tuple[float, float]:
    """With an empty cache, and then the median with a full one."""
    shutil.rmtree(cache, ignore_errors=True)
    times = []
    for _ in range(RUNS + 1):
        started = time.perf_counter()
        command = [sys.executable, "-m", "envdoctor", *words]
        done = subprocess.run(command, env=os.environ | variables | {"XDG_CACHE_HOME": str(cache)}, capture_output=True)
        times.append(time.perf_counter() - started)
        assert done.returncode == int("explain" in words), done.stdout + done.stderr
    return times[0], statistics.median(times[1:])


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print("| Ten times the | Command | Empty cache | Full cache |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as name:
        folder, cache = Path(name), Path(name, "cache")

        def row(what: str, command: str, usual: tuple[float, float], large: tuple[float, float]) -> None:
            cells = [f"{more / less:.1f} x ({more:.1f} s)" for less, more in zip(usual, large, strict=True)]
            print(f"| {what} | `{command}` | {' | '.join(cells)} |", flush=True)

        check, explain = ["check", "--no-probes"], ["explain", log(folder / "short.log", 0)]
        rules, packages = ["--rules", more_rules(folder / "rules")], str(more_packages(folder / "packages"))
        usual = seconds(check, cache)
        row(f"{len(RULES)} rules", "--no-probes", usual, seconds(check + rules, cache))
        row(f"{len(RULES)} rules", "explain", seconds(explain, cache), seconds(explain + rules, cache))
        row(f"{INSTALLED} packages", "--no-probes", usual, seconds(check, cache, PYTHONPATH=packages))
        short, long = (seconds(["explain", log(folder / "long.log", size)], cache) for size in (50, 500))
        row("50 MB of log", "explain", short, long)


if __name__ == "__main__":
    main()
