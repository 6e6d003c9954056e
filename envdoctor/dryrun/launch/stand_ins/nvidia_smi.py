"""Stands in for nvidia-smi where CUDA is simulated. Scripts use it to log their GPUs, and to count them."""

import re

from envdoctor.dryrun.launch.stand_ins.call import Call

_NAME = "Simulated GPU"
_MEMORY_MIB = 81920
_FIELDS = {
    "name": _NAME,
    "gpu_name": _NAME,
    "compute_cap": "8.0",
    "driver_version": "580.00",
    "memory.total": f"{_MEMORY_MIB} MiB",
    "memory.free": f"{_MEMORY_MIB} MiB",
    "memory.used": "0 MiB",
    "utilization.gpu": "0 %",
}


def nvidia_smi(call: Call) -> int:
    call.settings.change("scheduler", "nvidia-smi shows simulated GPUs")
    line, count = " ".join(call.arguments), call.settings.max_ranks
    chosen = re.search(r"(?:^| )(?:-i|--id)[= ]?(\d+(?:,\d+)*)", line)
    indices = chosen[1].split(",") if chosen else [str(index) for index in range(count)]
    if query := re.search(r"--query-gpu[= ](\S+)", line):
        fields = query[1].split(",")
        if "noheader" not in line:
            print(", ".join(fields))
        for index in indices:
            known = {**_FIELDS, "index": index, "count": str(count), "uuid": f"GPU-{index}"}
            row = ", ".join(known.get(field, "0") for field in fields)
            print(re.sub(r" (MiB|%)", "", row) if "nounits" in line else row)
    elif "--query-" not in line:
        for index in indices:
            print(f"GPU {index}: {_NAME} (UUID: GPU-{index})")
    return 0
