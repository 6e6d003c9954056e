"""What is amiss with the GPUs, from NVML's readings."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from envdoctor.hardware.allocation import Allotment, belongs_here
from envdoctor.hardware.nvidia.visibility import Device, Readings, visible_devices
from envdoctor.model.health import GpuHealth, Occupant

RESET_REQUIRED = 16
_IDLE, _HARDWARE_SLOWDOWN, _SOFTWARE_THERMAL = 0x1, 0x8, 0x20
_SLOWDOWNS = {
    _HARDWARE_SLOWDOWN: "hardware slowdown",
    _SOFTWARE_THERMAL: "over its operating temperature",
    0x40: "overheating",
    0x80: "power brake",
}
_FABRIC_WAITING = {1: "not started", 2: "in progress"}
_FABRIC_COMPLETED = 3
_FABRIC_FINE = (0, 3)  # success, and not supported
_OTHER_VENDORS = ("kfd", "accel/accel*", "dri/renderD*")


def gpu_health(examined: list[Device], own: list[Device], job: str | None) -> Iterator[GpuHealth]:
    """Hardware faults of the `examined` GPUs. MIG and other processes matter on the job's `own` only."""
    for index, device in {device.index: device for device in examined}.items():
        readings = device.readings
        mine = [each for each in own if each.index == index]
        pids = dict(process for each in mine for process in each.processes)
        health = GpuHealth(
            index=index,
            needs_reset=device.error == RESET_REQUIRED,
            ecc_errors=readings.ecc_errors or 0,
            remap="failed" if readings.remap_failed else None,
            slowdown=_slowdown(readings.clock_events or 0),
            fabric=_fabric(readings),
            mig=("slice" if any(each.is_slice for each in mine) else "empty") if mine and readings.mig else None,
            occupants=tuple(Occupant(pid, mib) for pid, mib in pids.items() if not belongs_here(pid, job)),
        )
        if health != GpuHealth(index=index):
            hidden = readings.mig and readings.remap_pending is None
            yield replace(
                health,
                remap=health.remap or ("pending" if readings.remap_pending else "hidden" if hidden else None),
                compute_capability=device.compute_capability,
                memory_mib=(mine or [device])[0].memory_mib,
            )


def _slowdown(events: int) -> tuple[str, ...]:
    if events & _IDLE:
        events &= ~_SOFTWARE_THERMAL  # it costs an idle GPU nothing
    return tuple(words for bit, words in _SLOWDOWNS.items() if events & bit)


def _fabric(readings: Readings) -> str | None:
    if readings.fabric is None or readings.mig:  # instances do not use NVLink
        return None
    state, status = readings.fabric
    if state == _FABRIC_COMPLETED and status not in _FABRIC_FINE:
        return f"failed with NVML error {status}"
    return _FABRIC_WAITING.get(state)


def missing_count(devices: list[Device], allotted: Allotment) -> int:
    """How many of the allotted GPUs the driver does not have."""
    # Slurm numbers MIG instances as it does GPUs, and a GPU that cannot be asked has no UUID to look for.
    units = sum(len(device.slices) or 1 for device in devices)
    all_named = all(device.uuid for device in devices)
    return sum(
        int(name) >= units if name.isdigit() else all_named and not visible_devices(devices, name)
        for name in allotted.gpus
    )


def other_vendor_present() -> bool:
    """Could the GPUs that the scheduler speaks of be AMD's or Intel's? One image often serves a whole cluster."""
    return any(True for pattern in _OTHER_VENDORS for _ in Path("/dev").glob(pattern))
