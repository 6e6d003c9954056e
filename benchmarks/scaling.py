"""Times envdoctor with ten times the rules, installed packages, log or script, and prints a Markdown table."""

import itertools
import json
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

SCRIPT_HEAD = """import argparse, torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments
parser = argparse.ArgumentParser()
args = parser.parse_args()
model = AutoModelForCausalLM.from_pretrained("org/model")
v0 = f0 = C0 = None
"""
SCRIPT_TAIL = 'Trainer(model=model, args=TrainingArguments("out")).train()\n'
# What each shape of script repeats. {n} counts up, and {m} is the number before it.
SCRIPTS = {
    "functions": "def f{n}(x, y=1):\n    z = torch.zeros(x) + y\n    return f{m}(z, y=x)\nmodel = f{n}(model)\n",
    "calls": "print(torch.nn.functional.relu(model(v0), inplace=True), {n}, model.to('cuda'))\n",
    "assignments": "v{n} = v{m}\nw = {{'a': v{n}, 'b': {n}}}\nmodel.config.a{n} = w\n",
    "branches": "parser.add_argument('--o{n}', default={n})\nif args.o{n} > 5:\n    TrainingArguments(seed=1)\n",
    "classes": "class C{n}(C{m}):\n    def run(self, x):\n        self.x = self.run(x)\nC{n}()\n",
    "cells": "import transformers as t{n}\nmodel = t{n}.AutoModel.from_pretrained('m{n}')\nTrainer(model)\n",
}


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


def script(folder: Path, shape: str, size: int) -> Path:
    """A script of about this many bytes. The shape `cells` is a notebook."""
    parts, length = [SCRIPT_HEAD], 0
    for number in itertools.count(1):
        parts.append(SCRIPTS[shape].format(n=number, m=number - 1))
        length += len(parts[-1])
        if length > size:
            break
    parts.append(SCRIPT_TAIL)
    if shape == "cells":
        path, text = folder / "job.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": p} for p in parts]})
    else:
        path, text = folder / "job.py", "".join(parts)
    path.write_text(text)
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
        for shape in SCRIPTS:
            short, long = (seconds([*check, "--job", script(folder, shape, size)], cache) for size in (MB // 10, MB))
            row(f"0.1 MB of {shape}", "--no-probes --job", short, long)


if __name__ == "__main__":
    main()
