"""The devices that NVML lists, and which of them CUDA sees. NVML itself ignores CUDA_VISIBLE_DEVICES."""

import re

from msgspec import Struct
from msgspec.structs import replace


class NvmlStatus(Struct, frozen=True):
    """NVML's answers about a GPU's health. A field is None where the query is not supported."""

    ecc_errors: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    clock_events: int | None = None  # a bit mask of the reasons for throttling
    fabric: tuple[int, int] | None = None  # state and result code
    mig: bool | None = None


class NvmlDevice(Struct, frozen=True):
    """A GPU or a MIG instance, as query_nvml.py describes it."""

    name: str | None = None
    uuid: str | None = None
    memory_mib: int | None = None
    capability: tuple[int, int] | None = None
    mig_instances: "tuple[NvmlDevice, ...]" = ()  # quoted whole: Python 3.10 resolves no name quoted within tuple[]
    error: int | None = None  # NVML's code, if the device could not be queried
    index: int = 0  # a MIG instance has the index and the status of its GPU
    is_mig_instance: bool = False
    status: NvmlStatus = NvmlStatus()
    processes: tuple[tuple[int, int | None], ...] = ()  # pid and MiB

    @property
    def compute_capability(self) -> str | None:
        return ".".join(map(str, self.capability)) if self.capability else None


def visible_devices(devices: list[NvmlDevice], variable: str | None) -> list[NvmlDevice]:
    """Returns the devices that CUDA sees when CUDA_VISIBLE_DEVICES has the value `variable`."""
    if variable is None:
        return [_as_cuda_sees(device) for device in devices]
    selected: dict[object, NvmlDevice] = {}
    for entry in map(str.strip, variable.split(",")):
        matches = _matching_devices(devices, entry)
        if len(matches) != 1:
            break  # an invalid or ambiguous entry ends the list
        key, device = matches[0]
        if key in selected:
            return []  # and a repeated one empties it
        selected[key] = _as_cuda_sees(device)
    return list(selected.values())


def is_order_uncertain(devices: list[NvmlDevice], variable: str | None, device_order: str | None) -> bool:
    """Whether the indices in CUDA_VISIBLE_DEVICES may mean other GPUs to CUDA than to NVML.

    CUDA puts the fastest GPU first unless CUDA_DEVICE_ORDER says otherwise. NVML goes by PCI bus.
    """
    selects_by_index = variable is not None and variable.strip()[:1].isdigit()
    if not selects_by_index or device_order == "PCI_BUS_ID":
        return False
    capabilities = [device.capability for device in devices if device.capability]
    is_fastest_first = capabilities == sorted(capabilities, reverse=True)
    return not is_fastest_first and len(visible_devices(devices, variable)) < len(devices)


def _as_cuda_sees(device: NvmlDevice) -> NvmlDevice:
    """Returns the first MIG instance of a partitioned GPU, and any other device as it is."""
    return _with_gpu_details(device.mig_instances[0], device) if device.mig_instances else device


def _with_gpu_details(instance: NvmlDevice, gpu: NvmlDevice) -> NvmlDevice:
    return replace(instance, capability=gpu.capability, index=gpu.index, status=gpu.status, is_mig_instance=True)


def _matching_devices(devices: list[NvmlDevice], entry: str) -> list[tuple[object, NvmlDevice]]:
    """Returns the devices that one entry of CUDA_VISIBLE_DEVICES names, with a key that identifies each."""
    if number := re.match(r"\+?\d{1,9}", entry):
        return [(position, gpu) for position, gpu in enumerate(devices) if position == int(number[0])]
    if entry.startswith("MIG-"):
        instances: list[tuple[object, NvmlDevice]] = [
            (instance.uuid, _with_gpu_details(instance, gpu))
            for gpu in devices
            for instance in gpu.mig_instances
            if (instance.uuid or "").startswith(entry)
        ]
        if instances:
            return instances
    if entry.startswith(("GPU-", "MIG-GPU-")):
        prefix = entry.removeprefix("MIG-").partition("/")[0]
        return [(position, gpu) for position, gpu in enumerate(devices) if (gpu.uuid or "").startswith(prefix)]
    return []
