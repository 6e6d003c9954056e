"""Times the cached prologue, many of them on one cache, and the grouping of node reports. Prints a Markdown table."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from io import StringIO
from pathlib import Path

import msgspec
from msgspec.structs import replace

from envdoctor import Report
from envdoctor.multinode import protocol as messages
from envdoctor.multinode.coordinator import Node
from envdoctor.multinode.render import write_nodes
from envdoctor.multinode.report import nodes_report
from envdoctor.pipeline.request import Request

RUNS, TASKS, SIZES = 5, 64, (512, 1024, 2048, 4096)
BIN = Path(sys.executable).parent
PROLOGUE = [str(BIN / "envdoctor"), "prologue"]


def clocks() -> tuple[float, float]:
    """Wall and CPU seconds. The second means more on a busy machine."""
    usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return time.perf_counter(), sum(usage.ru_utime + usage.ru_stime for usage in usages)


def since(start: tuple[float, float]) -> tuple[float, float]:
    wall, cpu = clocks()
    return wall - start[0], cpu - start[1]


def row(name: str, seconds: tuple[float, ...], note: str = "") -> None:
    print(f"| {name} | {seconds[0]:.2f} | {seconds[1]:.2f} | {note} |", flush=True)


def at_once(name: str) -> Report:
    start = clocks()
    command = [*PROLOGUE, "--format", "json", "--timeout", "900"]
    tasks = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) for _ in range(TASKS)]
    outputs = [task.communicate()[0] for task in tasks]
    seconds, errors = since(start), sum(task.returncode != 0 for task in tasks)
    ran = sum(not all(probe["cached"] for probe in json.loads(output)["probes"]) for output in outputs)
    row(f"{TASKS} prologues at once, {name}", seconds, f"{ran} ran the probes, {errors} failed")
    return msgspec.json.decode(outputs[0], type=Report)


def beside_accelerate() -> None:
    def timed(command: list[str]) -> tuple[float, float]:
        start = clocks()
        subprocess.run(command, capture_output=True, check=True)
        return since(start)

    # Interleaved, so that a busy moment falls on both alike.
    rounds = [(timed([str(BIN / "accelerate"), "env"]), timed(PROLOGUE)) for _ in range(RUNS)]
    theirs, ours = (tuple(map(statistics.median, zip(*each, strict=True))) for each in zip(*rounds, strict=True))
    row("`accelerate env`", theirs)
    row("a cached `envdoctor prologue`", ours, f"1/{theirs[0] / ours[0]:.0f} of `accelerate env`")


def grouping(usual: Report, count: int) -> None:
    """From the bytes that the nodes send to the printed report. One in a hundred is odd, in one of eight ways."""

    def sent_by(number: int) -> bytes:
        driver = "550.54.15" if number % 100 else f"535.{number // 100 % 8}.05"
        environment = replace(usual.environment, driver=driver, host_memory_mib=515_000 + number)
        return messages.encoded(messages.Checked(replace(usual, environment=environment)))

    lines, nodes = [sent_by(number) for number in range(count)], [Node(f"node{each}") for each in range(count)]
    start = clocks()
    for node, line in zip(nodes, lines, strict=True):
        node.checked = messages.decoded(line)
    report = nodes_report(nodes, Request(timeout=60))
    write_nodes(report, StringIO())
    row(f"grouping {count:,} node reports", since(start), f"{len(report.groups)} groups")


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        print("| Case | Seconds | CPU seconds | Result |\n| --- | --- | --- | --- |")
        at_once("empty cache")
        usual = at_once("full cache")
        beside_accelerate()
        nodes_report([Node("first")], Request(timeout=60))  # loads what every size needs
        for count in SIZES:
            grouping(usual, count)


if __name__ == "__main__":
    main()
