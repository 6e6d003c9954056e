"""Run as a child, since any NVML call can hang. Each answer is printed at once, so a hang loses only the rest."""

import ctypes
import json
import os
import struct
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import pynvml

_UNKNOWN = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, pynvml.NVML_ERROR_NO_PERMISSION)
_FATAL = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_HARDWARE_SLOWDOWN = 0x8
_FABRIC_V1, _FABRIC_V2 = struct.Struct("16x i 4x B 3x"), struct.Struct("20x i 4x B 7x")  # status and state


def say(**message: object) -> None:
    print("@envdoctor", json.dumps(message), flush=True)


def ask(function: str, *arguments: object) -> Any:
    """NVML's answer, or None where this binding, driver or device has none."""
    query: Callable[..., Any] = getattr(pynvml, function, lambda *_: None)
    try:
        answer = query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in (*_UNKNOWN, pynvml.NVML_ERROR_NOT_FOUND):
            return None
        raise
    return answer.decode(errors="replace") if isinstance(answer, bytes) else answer


def cuda_level() -> int | None:
    # The _v2 form asks the libcuda that loads, and fails where none does.
    for function in ("nvmlSystemGetCudaDriverVersion_v2", "nvmlSystemGetCudaDriverVersion"):
        try:
            return int(getattr(pynvml, function)())
        except (pynvml.NVMLError, AttributeError):
            continue
    return None


def reading(*functions: str, of: tuple[object, ...]) -> Any:
    """The first answer that any of them gives. A query that fails says nothing of health, unless it says so."""
    for function in functions:
        try:
            if (answer := ask(function, *of)) is not None:
                return answer
        except pynvml.NVMLError as error:
            if error.value in _FATAL:
                raise
    return None


def clock_events(handle: object) -> int | None:
    functions = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
    events: int | None = reading(*functions, of=(handle,))
    if events and events & _HARDWARE_SLOWDOWN:  # also set for a moment whenever the clocks change
        time.sleep(0.1)
        events &= reading(*functions, of=(handle,)) or 0
    return events


def fabric(handle: object) -> tuple[int, int] | None:
    """Laid out as in nvml.h, since the binding's own structures are wrong up to 12.560 at least."""
    for function, layout in (("nvmlDeviceGetGpuFabricInfoV", _FABRIC_V2), ("nvmlDeviceGetGpuFabricInfo", _FABRIC_V1)):
        info = ctypes.create_string_buffer(_FABRIC_V2.size)
        struct.pack_into("I", info, 0, 2 << 24 | _FABRIC_V2.size)  # the version, which the first form overwrites
        if reading(function, of=(handle, info)) is not None:
            status, state = layout.unpack_from(info)
            return state, status
    return None


def processes(handle: object) -> list[tuple[int, int | None]]:
    found = reading("nvmlDeviceGetComputeRunningProcesses", "nvmlDeviceGetComputeRunningProcesses_v2", of=(handle,))
    return [(each.pid, each.usedGpuMemory and each.usedGpuMemory // 2**20) for each in found or ()]


def readings(handle: object) -> dict[str, object]:
    recent = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    rows = reading("nvmlDeviceGetRemappedRows", of=(handle,))
    mig = reading("nvmlDeviceGetMigMode", of=(handle,))
    return {
        "ecc_errors": reading("nvmlDeviceGetTotalEccErrors", of=(handle, *recent)),
        "remap_pending": rows and bool(rows[2]),
        "remap_failed": rows and bool(rows[3]),
        "clock_events": clock_events(handle),
        "fabric": fabric(handle),
        "mig": mig and bool(mig[0]),
    }


def describe(handle: object) -> dict[str, object]:
    memory = ask("nvmlDeviceGetMemoryInfo", handle)
    return {
        "name": ask("nvmlDeviceGetName", handle),
        "uuid": ask("nvmlDeviceGetUUID", handle),
        "memory_mib": (memory.total // 2**20 or None) if memory else None,  # unified memory reads as zero
        "processes": processes(handle),
    }


def device(index: int) -> dict[str, object]:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        slots = range(ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0)
        slices = [ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot) for slot in slots]
        return describe(handle) | {
            "index": index,
            "capability": ask("nvmlDeviceGetCudaComputeCapability", handle),
            "slices": [describe(each) for each in slices if each is not None],
            "readings": readings(handle),
        }
    except pynvml.NVMLError as error:
        return {"index": index, "error": error.value}


def leave_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=leave_with_parent, daemon=True).start()
    try:
        pynvml.nvmlInit()
        say(driver=ask("nvmlSystemGetDriverVersion"), cuda=cuda_level())
        for number in range(pynvml.nvmlDeviceGetCount()):
            say(device=device(number))
        say(done=True)
    except pynvml.NVMLError as failure:
        say(done=True, error=failure.value)
