"""An NVLink fabric that is not ready is an error only if no probe has used the GPU."""

import pytest

from envdoctor.hardware.health_findings import health_findings
from envdoctor.model.environment import Environment
from envdoctor.model.health import GpuHealth, NodeHealth
from envdoctor.model.job import Job
from envdoctor.model.probe import ProbeResult


@pytest.mark.parametrize(("status", "severity"), [("passed", "warning"), ("failed", "error")])
def test_a_fabric_state_gives_way_to_a_gpu_that_worked(status, severity):
    environment = Environment(health=NodeHealth(gpus=(GpuHealth(index=0, fabric="in progress"),)))
    (found,) = health_findings(environment, Job(), [ProbeResult(name="device", status=status, device="cuda:0")])
    assert found.severity == severity
