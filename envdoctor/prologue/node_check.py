"""The check that is safe for root: the machine alone, with no interpreter, rule, setting or cache of any user."""

import os
import time
from collections.abc import Collection

from envdoctor import __version__
from envdoctor.hardware.checks import GPUS, NODE_HEALTH
from envdoctor.hardware.low_resources import shortages
from envdoctor.hardware.nvidia.nvml import start_nvml, with_gpus
from envdoctor.model.check import Context, evaluate
from envdoctor.model.crash import crash_gaps
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding
from envdoctor.model.health import NodeHealth
from envdoctor.model.ignoring import ignored_among, without_ignored
from envdoctor.model.report import Report, verdict_of

# These say that the GPUs are unknown, which is not to say that they are broken.
_UNKNOWNS = ("nvml-hung", "nvml-failed", "gpu-access-denied")


def check_node(seconds: float, require_gpu: bool, ignored: Collection[str]) -> Report:
    deadline = time.monotonic() + seconds
    os.chdir("/")  # out of any folder that a user could write to
    with start_nvml() as nvml:
        machine = Environment(health=NodeHealth(shortages=shortages(whole_node=True)))
        environment = with_gpus(machine, nvml, deadline, whole_node=True)
    context = Context(environment=environment, require_gpu=require_gpu, whole_node=True)
    found = evaluate(context, (GPUS, NODE_HEALTH)).findings
    findings = without_ignored(found, ignored)
    gaps = crash_gaps(findings)
    return Report(
        envdoctor=__version__,
        verdict=verdict_of(findings, gaps),
        environment=environment,
        job={},
        job_sources={},
        job_assumed=(),
        findings=tuple(findings),
        probes=(),
        unchecked=tuple(gaps),
        ignored=ignored_among(found, dict.fromkeys(ignored, "--ignore")),
    )


def fault_of_node(report: Report, fail_on: str) -> Finding | None:
    """The reason to drain the node, if there is one."""
    enough = ("error",) if fail_on == "error" else ("error", "warning")
    return next((each for each in report.findings if each.severity in enough and each.id not in _UNKNOWNS), None)
