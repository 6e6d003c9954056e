"""Checks the examples of public projects, each against a freeze of its own date, and prints a Markdown table.

    python benchmarks/examples.py FOLDER [--clones CLONES] [--only TEXT...] [--results NAME]

examples.toml lists the projects, commits and patterns. No example is run. FOLDER keeps the checkouts, the freezes and
one file of results for each commit, so a run can be stopped and resumed. CLONES holds git clones as OWNER/NAME; any
that it lacks is cloned from GitHub. The envdoctor that is measured is the one that this interpreter imports.
It needs Python 3.11. The exit status is 1 if a job was refused, or got an error that is not listed as true.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
from collections import Counter
from datetime import date, timedelta
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

import envdoctor

MACHINE = "Python version: {}\nPlatform: Linux-5.15.0-x86_64-with-glibc2.35\nGPU type: NVIDIA A100-SXM4-80GB\n\n"
TEXT_FILES = (".py", ".ipynb", ".yaml", ".yml", ".json", ".sh", ".slurm", ".md", ".txt", ".toml")
# A launch in a docstring or a README, with its continuation lines.
LAUNCH = re.compile(r"^ *((?:\w+=\S+ )*(?:python3?|torchrun|accelerate launch) (?:.*\\\n)*.*)", re.MULTILINE)
# These publish only source, whose setup.py wants torch or nvcc before it names its requirements.
UV_SETTINGS = """
dependency-metadata = [
    { name = "flash-attn", requires-dist = ["torch", "einops"] },
    { name = "deepspeed", requires-dist = [
        "hjson", "msgpack", "ninja", "numpy", "packaging", "psutil", "py-cpuinfo", "pydantic", "torch", "tqdm"] },
]
"""


class TrueError(msgspec.Struct, forbid_unknown_fields=True):
    """An error that envdoctor is right to give for some of the examples."""

    id: str
    jobs: list[str]
    reason: str


class Snapshot(msgspec.Struct, forbid_unknown_fields=True):
    """One commit of a project. The head of examples.toml says what the fields mean."""

    repository: str
    commit: str
    requires: str
    files: list[str] = []
    launches: dict[str, str] = {}
    commands_in: list[str] = []
    containing: str = ""
    most: int = 30
    unresolved: str = ""
    python: str = "3.11.9"
    true_errors: list[TrueError] = []

    @property
    def name(self):
        return f"{self.repository.replace('/', '-')}-{self.commit[:8]}"


def git(clone, *arguments, **options):
    return subprocess.run(["git", "-C", clone, *arguments], stdout=subprocess.PIPE, text=True, **options).stdout


def check_out(snapshot, clone, tree):
    """Write the commit's text files. An index of our own leaves the clone as it is."""
    variables = os.environ | {"GIT_INDEX_FILE": str(tree.with_suffix(".index"))}
    git(clone, "read-tree", snapshot.commit, env=variables, check=True)
    names = [name for name in git(clone, "ls-files", "-z", env=variables).split("\0") if name.endswith(TEXT_FILES)]
    tree.mkdir(parents=True)
    git(clone, "--work-tree", tree, "checkout-index", "-z", "--stdin", env=variables, input="\0".join(names))
    tree.with_suffix(".index").unlink()


def resolve(snapshot, tree, day, settings):
    """What installing the project's requirements gave on the day of the commit."""
    words = snapshot.requires.split()
    files = [word for word in words if word.endswith((".txt", ".toml"))]
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate"]
    command += ["--config-file", settings, "--python-version", snapshot.python]
    command += ["--python-platform", "x86_64-manylinux_2_35"]
    command += ["--exclude-newer", str(day + timedelta(days=2)), *files, "-"]  # a release follows its commit
    named = "\n".join(word for word in words if word not in files)
    pins = subprocess.run(command, input=named, cwd=tree, stdout=subprocess.PIPE, text=True, check=True).stdout
    return f"{MACHINE.format(snapshot.python)}{pins}{snapshot.unresolved}\n"


def evenly(items, most):
    return items if len(items) <= most else [items[index * len(items) // most] for index in range(most)]


def jobs(snapshot):
    """The name of each job in the working directory, and the options that check it."""

    def matching(pattern):
        paths = sorted(Path().glob(pattern))
        return [path for path in paths if re.search(snapshot.containing, path.read_text(errors="replace"))]

    for pattern in snapshot.files:
        for path in evenly(matching(pattern), snapshot.most):
            yield str(path), {"job": path}
    for pattern, command in snapshot.launches.items():
        for path in evenly(sorted(Path().glob(pattern)), snapshot.most):
            yield f"launch of {path}", {"command": command.format(path)}
    for pattern in snapshot.commands_in:
        paths = sorted(Path().glob(pattern))
        found = [(path, *pair) for path in paths for pair in enumerate(LAUNCH.findall(path.read_text()), 1)]
        for path, number, command in evenly(found, snapshot.most):
            script = path.with_name(f"{path.stem}-command-{number}.sh")
            script.write_text(f"{command}\n")
            yield f"command {number} in {path}", {"job": script}


def judge(freeze, options):
    try:
        report = envdoctor.check(from_=freeze, **options)
    except envdoctor.EnvdoctorError as error:
        return {"refused": str(error), "findings": []}
    keys = ("verdict", "job", "job_sources", "job_assumed", "unchecked")
    findings = [
        {key: getattr(finding, key) for key in ("id", "severity", "title", "evidence")} for finding in report.findings
    ]
    return {"findings": findings} | {key: getattr(report, key) for key in keys}


def measure(snapshot, folder, clones):
    clone, tree = clones / snapshot.repository, folder / "checkouts" / snapshot.name
    freeze = folder / "freezes" / f"{snapshot.name}.txt"
    if not clone.exists():
        url = f"https://github.com/{snapshot.repository}"
        subprocess.run(["git", "clone", "--quiet", "--bare", url, clone], check=True)
    day = date.fromisoformat(git(clone, "log", "-1", "--format=%cs", snapshot.commit, check=True).strip())
    if not tree.exists():
        check_out(snapshot, clone, tree)
    if not freeze.exists():
        freeze.write_text(resolve(snapshot, tree, day, folder / "uv.toml"))
    with contextlib.chdir(tree):
        return {"day": str(day), "jobs": {name: judge(freeze, options) for name, options in list(jobs(snapshot))}}


def outcome(snapshot, name, result):
    """The column that a job counts in, and what to say about it if that is a fault."""
    if "refused" in result:
        return "Refused", result["refused"]
    errors = [finding for finding in result["findings"] if finding["severity"] == "error"]
    true = {known.id for known in snapshot.true_errors if any(fnmatchcase(name, job) for job in known.jobs)}
    if false := [finding for finding in errors if finding["id"] not in true]:
        return "False error", "; ".join(f"{finding['id']}: {finding['title']}" for finding in false)
    if errors:
        return "True error", None
    return "Warning" if any(finding["severity"] == "warning" for finding in result["findings"]) else "Quiet", None


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clones", type=Path, help="by default FOLDER/clones")
    parser.add_argument("--only", nargs="+", default=[""], help="the projects whose name holds one of these")
    parser.add_argument("--results", default="results", help="another name, to measure again and keep both")
    options = parser.parse_args()
    folder = options.folder.absolute()
    for part in ("checkouts", "freezes", options.results):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "uv.toml").write_text(UV_SETTINGS)
    listed = Path(__file__).with_suffix(".toml").read_bytes()
    columns = ("Quiet", "Warning", "True error", "False error", "Refused")
    print_row("Project", "Date", "Jobs", *columns)
    print_row(*["---"] * (3 + len(columns)))
    total, faults = Counter(), []
    for snapshot in msgspec.toml.decode(listed, type=dict[str, list[Snapshot]])["snapshot"]:
        if not any(text in snapshot.name for text in options.only):
            continue
        kept = folder / options.results / f"{snapshot.name}.json"
        if not kept.exists():
            kept.write_text(json.dumps(measure(snapshot, folder, (options.clones or folder / "clones").absolute())))
        measured = json.loads(kept.read_text())
        outcomes = {name: outcome(snapshot, name, result) for name, result in measured["jobs"].items()}
        counts = Counter(column for column, _ in outcomes.values())
        print_row(snapshot.repository, measured["day"], counts.total(), *(counts[column] for column in columns))
        total += counts
        faults += [f"{snapshot.name}, {name}: {fault}" for name, (_, fault) in outcomes.items() if fault]
    print_row("All", "", total.total(), *(total[column] for column in columns))
    print("".join(f"\n- {fault}" for fault in faults))
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
