"""Times one cached prologue, many prologues on one cache, and the grouping of node reports, as a Markdown table."""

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
from envdoctor.multinode import protocol
from envdoctor.multinode.coordinator import Node
from envdoctor.multinode.render import write_nodes
from envdoctor.multinode.report import nodes_report
from envdoctor.pipeline.request import Request

RUNS, TASKS, SIZES = 5, 64, (512, 1024, 2048, 4096)
BIN = Path(sys.executable).parent
PROLOGUE = [str(BIN / "envdoctor"), "prologue"]


def clocks() -> tuple[float, float]:
    """Returns wall and CPU seconds. CPU time is the better measure on a busy machine."""
    usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return time.perf_counter(), sum(usage.ru_utime + usage.ru_stime for usage in usages)


def seconds_since(start: tuple[float, float]) -> tuple[float, float]:
    wall, cpu = clocks()
    return wall - start[0], cpu - start[1]


def print_row(name: str, seconds: tuple[float, ...], note: str = "") -> None:
    print(f"| {name} | {seconds[0]:.2f} | {seconds[1]:.2f} | {note} |", flush=True)


def time_concurrent_prologues(name: str) -> Report:
    """Starts many prologues at once, and returns the report of one."""
    start = clocks()
    command = [*PROLOGUE, "--format", "json", "--timeout", "900"]
    tasks = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) for _ in range(TASKS)]
    outputs = [task.communicate()[0] for task in tasks]
    seconds = seconds_since(start)
    errors = sum(task.returncode != 0 for task in tasks)
    ran = sum(not all(probe["cached"] for probe in json.loads(output)["probes"]) for output in outputs)
    print_row(f"{TASKS} prologues at once, {name}", seconds, f"{ran} ran the probes, {errors} failed")
    return msgspec.json.decode(outputs[0], type=Report)


def time_against_accelerate_env() -> None:
    def timed(command: list[str]) -> tuple[float, float]:
        start = clocks()
        subprocess.run(command, capture_output=True, check=True)
        return seconds_since(start)

    # Interleaved, so that a busy moment falls on both alike.
    rounds = [(timed([str(BIN / "accelerate"), "env"]), timed(PROLOGUE)) for _ in range(RUNS)]
    theirs, ours = (tuple(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True))
    print_row("`accelerate env`", theirs)
    print_row("a cached `envdoctor prologue`", ours, f"1/{theirs[0] / ours[0]:.0f} of `accelerate env`")


def time_grouping(usual: Report, count: int) -> None:
    """Times the way from the nodes' messages to the printed report. One node in 100 has one of 8 other drivers."""

    def sent_by(number: int) -> bytes:
        driver = "550.54.15" if number % 100 else f"535.{number // 100 % 8}.05"
        environment = replace(usual.environment, driver=driver, host_memory_mib=515_000 + number)
        return protocol.encode(protocol.NodeCheckResult(replace(usual, environment=environment)))

    lines = [sent_by(number) for number in range(count)]
    nodes = [Node(f"node{number}") for number in range(count)]
    start = clocks()
    for node, line in zip(nodes, lines, strict=True):
        node.check_result = protocol.decode(line)
    report = nodes_report(nodes, Request(timeout=60))
    write_nodes(report, StringIO())
    print_row(f"grouping {count:,} node reports", seconds_since(start), f"{len(report.groups)} groups")


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        print("| Case | Seconds | CPU seconds | Result |\n| --- | --- | --- | --- |")
        time_concurrent_prologues("empty cache")
        usual = time_concurrent_prologues("full cache")
        time_against_accelerate_env()
        nodes_report([Node("first")], Request(timeout=60))  # loads what every size needs
        for count in SIZES:
            time_grouping(usual, count)


if __name__ == "__main__":
    main()
