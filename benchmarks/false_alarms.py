"""Builds the stacks of stacks.toml, runs a real fine-tune and the full check in each, and prints a Markdown table.

    python -m benchmarks.false_alarms FOLDER [DAY...] [--results NAME]

Results are kept in FOLDER, one file a stack, so a run can be stopped and resumed. A stack takes up to 7 GB, and stays
in FOLDER only if there is something to look into. It needs Python 3.11, micromamba, and the stacks' Pythons where uv
finds them. The exit status is 1 if a stack that trains got an error.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import msgspec
from packaging.requirements import Requirement

from tests.support.stacks import OVERRIDES, torch_environment
from tools.laboratory import CORE, WORKLOAD

COMMAND = shlex.split(os.environ.get("ENVDOCTOR", "")) or [sys.executable, "-m", "envdoctor"]
UV = [sys.executable, "-m", "uv", "--quiet"]
SEVERITIES = ("error", "warning", "info")


class Stack(msgspec.Struct, forbid_unknown_fields=True):
    """A set of packages that is known to train."""

    day: date
    python: str
    conda: str = ""
    packages: str = ""
    job: str = ""
    workload: str = ""


def build(stack, folder):
    python, packages = folder / "bin" / "python", stack.packages.split()
    install = [*UV, "pip", "install", "--python", python, "--exclude-newer", str(stack.day), *CORE, *packages]
    if any(Requirement(package).name == "torch" for package in packages):
        subprocess.run([*UV, "venv", "--python", stack.python, folder], check=True)
        install += ["--no-cache"]  # or gigabytes of CUDA libraries outlive the stack
    elif stack.conda:
        create = ["micromamba", "create", "--quiet", "--yes", "--no-pyc", "--prefix", folder, "-c", "conda-forge"]
        subprocess.run([*create, f"python={stack.python}", *stack.conda.split()], check=True, stdout=sys.stderr)
    else:
        torch_environment(folder)
        # The borrowed torch needs a typing-extensions of its own time.
        install += ["--exclude-newer-package", f"typing-extensions={date.today() + timedelta(days=1)}"]
        install += ["--overrides", folder / OVERRIDES]
    subprocess.run(install, check=True)


def measure(stack, folder):
    if not (folder / "complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        build(stack, folder)
        (folder / "complete").touch()
    python = folder / "bin" / "python"
    variables = os.environ | {"OMP_NUM_THREADS": "1", "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)

    with tempfile.TemporaryDirectory() as home:
        run = partial(subprocess.run, capture_output=True, text=True, env=variables, cwd=home)
        shutil.copy(WORKLOAD, home)  # where a `job` finds it
        trained = run([python, WORKLOAD.name, *stack.workload.split()])
        check = [*COMMAND, "check", "--python", python, "--timeout=1800", "--format=json"]
        checks = [run([*check, *job.split()]) for job in dict.fromkeys(["", stack.job])]
    reports = [json.loads(done.stdout or sys.exit(done.stderr)) for done in checks]
    return {"works": trained.returncode == 0, "log": trained.stderr[-4000:], "reports": reports}


def ids(report, *severities):
    return [finding["id"] for finding in report["findings"] if finding["severity"] in severities]


def table_rows(stack, result):
    for report, job in zip(result["reports"], ["", ", job"], strict=False):
        packages = report["environment"]["packages"]
        yield [
            f"{stack.day}{job}",
            stack.python,
            packages["torch"] + (" conda" if stack.conda else ""),
            packages["transformers"],
            ("trains" if result["works"] else "fails") + (", real model" if "--model" in stack.workload else ""),
            report["verdict"],
            *(", ".join(ids(report, severity)) for severity in SEVERITIES),
        ]


def print_row(cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("days", nargs="*", type=date.fromisoformat, help="only these stacks")
    parser.add_argument("--results", default="results", help="another name, to measure again and keep both")
    options = parser.parse_args()
    stacks = msgspec.toml.decode(Path(__file__).with_name("stacks.toml").read_bytes(), type=dict[str, list[Stack]])
    by_day = {stack.day: stack for stack in stacks["stack"]}
    (options.folder / options.results).mkdir(parents=True, exist_ok=True)
    headings = [
        "Libraries of",
        "Python",
        "torch",
        "transformers",
        "Fine-tune",
        "Verdict",
        "Errors",
        "Warnings",
        "Infos",
    ]
    print_row(headings)
    print_row(["---"] * len(headings))
    false_alarm = False
    for day in options.days or by_day:
        kept, folder = options.folder / options.results / f"{day}.json", options.folder.absolute() / str(day)
        if not kept.exists():
            result = measure(by_day[day], folder)
            kept.write_text(json.dumps(result))
            if result["works"] and not any(ids(report, "error", "warning") for report in result["reports"]):
                shutil.rmtree(folder)
        result = json.loads(kept.read_text())
        false_alarm |= result["works"] and any(ids(report, "error") for report in result["reports"])
        for cells in table_rows(by_day[day], result):
            print_row(cells)
    return int(false_alarm)


if __name__ == "__main__":
    sys.exit(main())
