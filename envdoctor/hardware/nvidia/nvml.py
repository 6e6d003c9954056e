"""The driver, the visible GPUs and their health, from what the NVML child reports."""

import os
import sys
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from envdoctor.hardware.allocation import allotment
from envdoctor.hardware.nvidia.health import RESET_REQUIRED, gpu_health, missing_count, other_vendor_present
from envdoctor.hardware.nvidia.visibility import Device, order_uncertain, visible_devices
from envdoctor.model.environment import Environment, Gpu, NvmlProblem, NvmlState
from envdoctor.model.health import NodeHealth
from envdoctor.runtime.process import Child

_NO_PERMISSION, _GPU_IS_LOST = 4, 15
_ERRORS: dict[int, tuple[NvmlState, str]] = {
    _NO_PERMISSION: ("denied", "permission denied"),
    9: ("driver-not-loaded", "the kernel driver is not loaded"),
    12: ("no-driver", "its library was not found"),
    _GPU_IS_LOST: ("lost", "the GPU is lost"),
    18: ("mismatch", "driver/library version mismatch"),
}


def start_nvml() -> Child:
    return Child([sys.executable, str(Path(__file__).with_name("query_nvml.py"))])


def with_gpus(environment: Environment, child: Child, deadline: float, *, whole_node: bool = False) -> Environment:
    """`whole_node`: every GPU is examined, and not only those that CUDA would show this process."""
    answers, devices, problem = _listen(child, deadline)
    # CUDA does not count the devices that a cgroup withholds, though NVML may.
    permitted = [device for device in devices if device.error != _NO_PERMISSION]
    variable = None if whole_node else os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = visible_devices(permitted, variable)
    level = answers.get("cuda")
    environment = replace(
        environment,
        driver=answers.get("driver"),
        driver_cuda=f"{level // 1000}.{level % 1000 // 10}" if level else None,
        health=_health(environment.health or NodeHealth(), permitted, visible, problem, whole_node),
    )
    faulty = visible
    if variable and not visible and variable.startswith(("GPU-", "MIG-")):
        faulty = permitted  # a lost GPU has no UUID to match
    if devices and not permitted:
        faulty = devices
    fault = _first_fault(faulty)
    if problem:
        no_driver = problem.state in ("no-driver", "driver-not-loaded")
        cause = fault if fault and fault.state == "lost" else problem
        return replace(environment, gpus=() if no_driver else None, nvml_problem=cause)
    return replace(
        environment,
        gpus=tuple(_gpu(device) for device in visible if device.error is None),
        gpus_hidden=len(permitted) - len(visible),
        gpu_order_uncertain=order_uncertain(permitted, variable, os.environ.get("CUDA_DEVICE_ORDER")),
        nvml_problem=fault,
    )


def visible_gpu_uuids(deadline: float) -> list[str] | None:
    """None if NVML cannot name them all. They identify a machine, so they are kept out of the Environment."""
    with start_nvml() as child:
        _, devices, problem = _listen(child, deadline)
    permitted = [device for device in devices if device.error != _NO_PERMISSION]
    visible = visible_devices(permitted, os.environ.get("CUDA_VISIBLE_DEVICES"))
    uuids = [device.uuid for device in visible if device.uuid]
    return uuids if not problem and len(uuids) == len(visible) else None


def _first_fault(devices: list[Device]) -> NvmlProblem | None:
    """A lost GPU before any other. One that needs a reset is a matter of health."""
    by_gravity = sorted(devices, key=lambda device: device.error != _GPU_IS_LOST)
    failed = ((each.error, each.index) for each in by_gravity if each.error and each.error != RESET_REQUIRED)
    return next((_problem(code, f"GPU {index}") for code, index in failed), None)


def _health(
    health: NodeHealth, devices: list[Device], visible: list[Device], problem: NvmlProblem | None, whole_node: bool
) -> NodeHealth:
    allotted = allotment(whole_node=whole_node)
    if whole_node:
        own = visible_devices(devices, ",".join(allotted.gpus))
    else:  # a scheduler that names no GPU has given none, and those in sight are the neighbours'
        own = visible if allotted.job is None or "CUDA_VISIBLE_DEVICES" in os.environ else []
    unloaded = problem is not None and problem.state == "driver-not-loaded" and not other_vendor_present()
    return replace(
        health,
        gpus=tuple(gpu_health(visible, own, allotted.job)),
        gpus_allotted=len(allotted.gpus),
        gpus_missing=missing_count(devices, allotted) if unloaded or not problem else 0,
        gpus_exclusive=allotted.exclusive,
        nodes_allotted=allotted.nodes,
    )


def _listen(child: Child, deadline: float) -> tuple[dict[str, Any], list[Device], NvmlProblem | None]:
    answers: dict[str, Any] = {}
    devices: list[Device] = []
    while "done" not in answers:
        try:
            message = child.receive(deadline)
        except TimeoutError:
            asked = f"GPU {len(devices)}" if answers else "the driver"
            return answers, devices, NvmlProblem("hung", f"NVML hung when asked about {asked}")
        if message is None:
            said = child.last_stderr_line() or f"status {child.exit_status()}"
            return answers, devices, NvmlProblem("failed", f"the NVML query crashed: {said}")
        answers |= message
        if "device" in message:
            devices.append(msgspec.convert(message["device"], Device))
    return answers, devices, _problem(answers["error"], "the driver") if "error" in answers else None


def _problem(code: int, subject: str) -> NvmlProblem:
    state, meaning = _ERRORS.get(code, ("failed", "the query failed"))
    return NvmlProblem(state, f"NVML error {code} for {subject}: {meaning}")


def _gpu(device: Device) -> Gpu:
    return Gpu(device.name or "NVIDIA GPU", device.compute_capability, device.memory_mib)
