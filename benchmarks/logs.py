"""Times `envdoctor explain` on large and hostile logs, piped in, and prints a Markdown table. Needs Linux."""

import json
import os
import subprocess
import sys
import time

MB = 10**6
BAR = " 40%|████      | 4/10 [00:03<00:05,  1.2it/s]"
STEPS = "".join(
    f"[rank0]: {{'loss': 1.{step}, 'grad_norm': 0.{step}, 'epoch': 0.1}}\n{BAR}\r[INFO] step {step} is done\n"
    for step in range(1, 100)
)
ROOT = "ValueError: the needle"
TRACEBACK = f'Traceback (most recent call last):\n  File "/e/site-packages/peft/a.py", line 1, in f\n{ROOT}\n'
HARMLESS = f"Exception ignored in: <f>\n{TRACEBACK.replace(ROOT, 'OSError: hay')}"
# What is repeated, to how many megabytes. The failure stands in the middle.
LOGS = {
    "training steps, 100 MB": (STEPS, 100),
    "training steps, 1 GB": (STEPS, 1000),
    "harmless tracebacks, 1 GB": (HARMLESS, 1000),
    "one line of progress bars, 50 MB": (BAR, 50),
    "one line of one letter, 50 MB": ("a", 50),
    "empty lines, 50 MB": ("\n", 50),
}


def measure(unit: str, megabytes: int) -> tuple[float, float, float, bool]:
    """Seconds on the clock and on the processor, the peak of memory in MB, and whether the failure was found."""
    piece = unit.encode() * (MB // len(unit.encode()))
    command = [sys.executable, "-m", "envdoctor", "explain", "-", "--format", "json"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin and child.stdout
        for index in range(megabytes):
            child.stdin.write(TRACEBACK.encode() * (index == megabytes // 2) + piece)
        child.stdin.close()
        answer = child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
    found = bool(answer) and json.loads(answer)["findings"][0]["title"] == ROOT
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / MB, found


def main() -> None:
    print("| Log | Seconds | Processor seconds | Peak MB | Root found |\n| --- | --- | --- | --- | --- |")
    for name, (unit, megabytes) in LOGS.items():
        seconds, processor, peak, found = measure(unit, megabytes)
        print(f"| {name} | {seconds:.1f} | {processor:.1f} | {peak:.0f} | {'yes' if found else 'no'} |", flush=True)


if __name__ == "__main__":
    main()
