"""Rebuilds broken environments, runs `envdoctor fix --apply` in each, and then a real fine-tune.

    python -m benchmarks.fix ROWS WORKLOAD RESULTS [--count 30] [--skip 0] [--no-probes]

ROWS has a JSON object a line, with `id`, `packages` and `works`. Its broken rows are taken in order, one at a time.
WORKLOAD is a LoRA fine-tune that exits with 0 if it works. RESULTS is appended to, so a run can be stopped and resumed.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from envdoctor.libraries.table import Trait, packages_with
from tests.support.stacks import ROOT, site_packages, torch_environment

COMMAND = shlex.split(os.environ.get("ENVDOCTOR", "")) or [sys.executable, "-m", "envdoctor"]
JOB = "peft=lora precision=fp32 quantization=none distributed=none gradient_accumulation=2 evaluation=true"
VARIABLES = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
# Most of a run is compiling freshly installed source, and most files are the same from one row to the next.
SHARED_BYTECODE = "import runpy, pathlib; runpy.run_path({script!r})['keep_bytecode'](pathlib.Path({cache!r}))\n"


def rebuild(packages, folder):
    """Creates an environment with these versions and the shared torch, and returns its interpreter."""
    python = torch_environment(folder)
    pins = [f"{name}=={version}" for name, version in packages.items() if name != "torch"]
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "-q", "--no-deps", "-p", python, *pins], check=True)
    (ROOT / "bytecode").mkdir(exist_ok=True)
    hook = SHARED_BYTECODE.format(script=str(ROOT.parent / "tools" / "quick_start.py"), cache=str(ROOT / "bytecode"))
    (site_packages(folder) / "bytecode.pth").write_text(hook)
    return python


def measure(row, workload, *, probes):
    """Rebuilds one row, applies fix, runs the workload, and returns the result."""
    with tempfile.TemporaryDirectory(prefix="envdoctor-benchmark-") as home:
        python = rebuild(row["packages"], Path(home, "venv"))
        variables = os.environ | VARIABLES | {"TMPDIR": home, "XDG_STATE_HOME": home, "HF_HOME": home}
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        trainer = "framework=trl trainer=sft" if "trl" in row["packages"] else "framework=transformers"
        job = [f"--set={fact}" for fact in f"{JOB} {trainer}".split()]
        options = ["--python", python, "--apply", "--yes", "--timeout", "1800", "--format", "json", *job]
        if not probes:
            options.append("--no-probes")
        fixed = subprocess.run([*COMMAND, "fix", *options], capture_output=True, text=True, env=variables, cwd=home)
        ran = subprocess.run([python, workload], capture_output=True, text=True, env=variables, cwd=home)
    plan = json.loads(fixed.stdout)["plan"] if fixed.stdout else {"error": fixed.stderr[-2000:]}
    works = ran.returncode == 0
    return {"id": row["id"], "works": works, "plan": plan, "log": "" if works else ran.stderr[-2000:]}


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def summary(results):
    changed = [[change["package"] for change in result["plan"].get("changes", ())] for result in results]
    libraries = [sum(name in packages_with(Trait.STACK) for name in names) for names in changed]
    return (
        f"{sum(result['works'] for result in results)} of {len(results)} finish the workload; "
        f"training libraries changed: median {statistics.median(libraries)}, at most {max(libraries)}; "
        f"torch changed in {sum('torch' in names for names in changed)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("rows", "workload", "results"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--skip", type=int, default=0)
    parser.add_argument("--no-probes", action="store_true", help="quicker, but fix learns nothing from running code")
    options = parser.parse_args()
    rows = [row for row in read_json_lines(options.rows) if not row["works"]][options.skip :][: options.count]
    results = {result["id"]: result for result in read_json_lines(options.results)}
    for row in rows:
        if row["id"] not in results:
            results[row["id"]] = measure(row, options.workload.absolute(), probes=not options.no_probes)
            with options.results.open("a") as file:
                print(json.dumps(results[row["id"]]), file=file)
        result = results[row["id"]]
        print(row["id"], "works" if result["works"] else "FAILS", *result["plan"].get("install", ()), flush=True)
    print(summary([results[row["id"]] for row in rows]))


if __name__ == "__main__":
    main()
