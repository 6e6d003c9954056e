"""Times envdoctor beside two yardsticks, and prints a Markdown table.

`speed.py [PYTHON]` inspects that interpreter's stack, or else its own.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = int(os.environ.get("RUNS", 5))
PYTHON = sys.argv[1] if sys.argv[1:] else sys.executable
ENVDOCTOR = str(Path(sys.executable).with_name("envdoctor"))
PASTE = "torch==2.3.1+cu121\ntransformers==4.42.4\npeft==0.11.1\naccelerate==0.31.0\nGPU: Tesla T4\n"
LOG = """Traceback (most recent call last):
  File "/env/site-packages/torch/amp/grad_scaler.py", line 260, in _unscale_grads_
ValueError: Attempting to unscale FP16 gradients.
"""
ACCELERATE_ENV, BARE_IMPORT = "`accelerate env`", "a bare import"
YARDSTICKS = {
    ACCELERATE_ENV: [str(Path(PYTHON).with_name("accelerate")), "env"],
    BARE_IMPORT: [PYTHON, "-c", "import torch, peft, bitsandbytes; from transformers import Trainer"],
}
COMMANDS = {
    "--no-cache": BARE_IMPORT,
    "--no-probes --no-cache": ACCELERATE_ENV,
    "--no-probes": ACCELERATE_ENV,
    "--from -": ACCELERATE_ENV,
    "explain -": ACCELERATE_ENV,
}
# The peak of the process itself: what the kernel reports to a parent includes the probes' workers.
WITH_PEAK = """import atexit, resource, sys
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, file=sys.stderr))
from envdoctor.cli.app import main
main()"""


def peak_megabytes(arguments: list[str]) -> float:
    done = subprocess.run(
        [sys.executable, "-c", WITH_PEAK, *arguments], input=PASTE + LOG, text=True, capture_output=True
    )
    return int(done.stderr.split()[-1]) * 1024 / 10**6


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    done = subprocess.run(command, input=PASTE + LOG, text=True, capture_output=True)
    assert done.returncode in (0, int("explain" in command)), done.stdout + done.stderr
    return time.perf_counter() - started


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    own = {words: [ENVDOCTOR, *words.split()] for words in COMMANDS}
    for words, command in own.items():
        if not words.endswith("-"):
            command += ["--python", PYTHON]
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        # Interleaved, so that a busy moment falls on all alike. The first round only warms the caches.
        rounds = [{name: seconds(command) for name, command in (YARDSTICKS | own).items()} for _ in range(RUNS + 1)][1:]
        peaks = {words: peak_megabytes(command[1:]) for words, command in own.items()}
    medians = {name: statistics.median(timings[name] for timings in rounds) for name in rounds[0]}
    print("| Command | Seconds | Ratio | Peak MB |\n| --- | --- | --- | --- |")
    for name in YARDSTICKS:
        print(f"| {name} | {medians[name]:.2f} | | |")
    for words, yardstick in COMMANDS.items():
        ratio = f"{medians[words] / medians[yardstick]:.3f} x {yardstick}"
        print(f"| `envdoctor {words}` | {medians[words]:.2f} | {ratio} | {peaks[words]:.0f} |")


if __name__ == "__main__":
    main()
