"""Applies CUDA_VISIBLE_DEVICES, which NVML ignores, the way CUDA does."""

import re

from msgspec import Struct
from msgspec.structs import replace


class Readings(Struct, frozen=True):
    """A GPU's health as NVML gives it. None: the query is not supported."""

    ecc_errors: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    clock_events: int | None = None
    fabric: tuple[int, int] | None = None  # state and status
    mig: bool | None = None


class Device(Struct, frozen=True):
    """A GPU or a MIG slice, as NVML lists it."""

    name: str | None = None
    uuid: str | None = None
    memory_mib: int | None = None
    capability: tuple[int, int] | None = None
    slices: "tuple[Device, ...]" = ()  # quoted whole: Python 3.10 resolves no name quoted within tuple[]
    error: int | None = None
    index: int = 0  # a slice has its GPU's, and its GPU's readings
    is_slice: bool = False
    readings: Readings = Readings()
    processes: tuple[tuple[int, int | None], ...] = ()  # pid and MiB

    @property
    def compute_capability(self) -> str | None:
        return ".".join(map(str, self.capability)) if self.capability else None


def visible_devices(devices: list[Device], variable: str | None) -> list[Device]:
    if variable is None:
        return [_as_cuda_sees(device) for device in devices]
    chosen: dict[object, Device] = {}
    for entry in map(str.strip, variable.split(",")):
        found = _select(devices, entry)
        if found is None:
            break  # an invalid entry ends the list
        key, device = found
        if key in chosen:
            return []  # and a repeated one empties it
        chosen[key] = device
    return list(chosen.values())


def _as_cuda_sees(device: Device) -> Device:
    """A partitioned GPU stands for its first slice."""
    return _slice_of(device, device.slices[0]) if device.slices else device


def _slice_of(device: Device, piece: Device) -> Device:
    return replace(piece, capability=device.capability, index=device.index, readings=device.readings, is_slice=True)


def _select(devices: list[Device], entry: str) -> tuple[object, Device] | None:
    if number := re.match(r"\+?\d{1,9}", entry):
        matches: list[tuple[object, Device]] = [each for each in enumerate(devices) if each[0] == int(number[0])]
    elif entry.startswith(("GPU-", "MIG-GPU-")):
        prefix = entry.removeprefix("MIG-").partition("/")[0]
        matches = [(index, device) for index, device in enumerate(devices) if (device.uuid or "").startswith(prefix)]
    else:
        matches = []
    exact = [
        (piece.uuid, _slice_of(device, piece))
        for device in devices
        for piece in device.slices
        if entry.startswith("MIG-") and (piece.uuid or "").startswith(entry)
    ]
    matches = list(exact) or matches
    return (matches[0][0], _as_cuda_sees(matches[0][1])) if len(matches) == 1 else None


def order_uncertain(devices: list[Device], variable: str | None, order: str | None) -> bool:
    """Might these indices mean other GPUs to CUDA? It puts the fastest first, where NVML goes by PCI bus."""
    by_index = variable is not None and variable.strip()[:1].isdigit()
    capabilities = [device.capability for device in devices if device.capability]
    reordered = capabilities != sorted(capabilities, reverse=True)
    return by_index and order != "PCI_BUS_ID" and reordered and len(visible_devices(devices, variable)) < len(devices)
