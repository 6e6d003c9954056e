"""GPUs as nvidia-smi and the reports list them, and the one list that all accounts of them come to."""

import re

from msgspec.structs import replace

from envdoctor.hardware.tables import gpu_named
from envdoctor.model.environment import Gpu
from envdoctor.sources.pastes.claims import Claims, Trust
from envdoctor.sources.pastes.lines import Line

_MOST_GPUS = 128
_LONGEST_NAME = 200
_DRIVER = re.compile(r"Driver Version ?: (\d{3,4}\.[\d.]*\d)(?:.{0,20}CUDA Version ?: (\d+\.\d+))?")
_DEVICE_ROW = re.compile(r"\|? ?(\d{1,2}) ([^|]{2,60}?) (?:On|Off|WDDM|TCC|MCDM) ?\|? ?[\dA-Fa-f]{4,8}:[\dA-Fa-f]{2}:")
_MEMORY = re.compile(r"\d+MiB ?/ ?(\d{1,7})MiB")
_COUNT = re.compile(r"^([1-9]\d?) ?[x\u00d7*] ?|(?: x|\s?[\u00d7*]) ?([1-9]\d?)$", re.IGNORECASE)
_DESCRIBED = re.compile(r"(.+?) \((?:capability (\d+\.\d))?(?:, )?(?:(\d{1,7}) ([GM])iB)?\)")


class NvidiaSmi:
    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._gpus: list[Gpu] = []
        self._index = _MOST_GPUS
        self._row = -1

    def read(self, line: Line) -> bool:
        if "Driver Version" in line.text and (header := _DRIVER.search(line.text)):
            self._claims.fact("driver", header[1])
            if header[2]:
                self._claims.fact("driver_cuda", header[2])
        elif row := _DEVICE_ROW.match(line.text):
            if int(row[1]) <= self._index:  # the table again, or another machine's
                self._gpus = self._claims.gpus([], Trust.IMPORTED)
            self._gpus.append(gpu_named(row[2]))
            self._index, self._row = int(row[1]), line.number
        elif line.number == self._row + 1 and (memory := _MEMORY.search(line.text)):
            self._gpus[-1] = replace(self._gpus[-1], memory_mib=int(memory[1]))
        else:
            return False
        return True


def gpus_in(value: str) -> list[Gpu]:
    """The GPUs in the answer to a label: `2x RTX 3090`, `Tesla T4, Tesla T4` or `A100, 80GB`."""
    # A comma starts another GPU only where a model follows it, and not a size or a remark.
    names: list[str] = []
    for part in re.sub(r"(?i)^gpu \d+: | \(UUID: [^)]*\)", "", value).split(",")[:_MOST_GPUS]:
        if names and not gpu_named(part).compute_capability and part.strip() != names[-1]:
            names[-1] += f",{part}"
        else:
            names.append(part.strip())
    gpus: list[Gpu] = []
    for name in names:
        count = _COUNT.search(name)
        gpu = _described((name.replace(count[0], "", 1) if count else name)[:_LONGEST_NAME])
        gpus += [gpu] * (int(count[1] or count[2]) if count else 1)
    return gpus[:_MOST_GPUS]


def _described(text: str) -> Gpu:
    """envdoctor's own wording adds what the name may not tell."""
    if not (match := _DESCRIBED.fullmatch(text)):
        return gpu_named(text)
    gpu = gpu_named(match[1])
    memory = int(match[3]) * (1024 if match[4] == "G" else 1) if match[3] else gpu.memory_mib
    return Gpu(gpu.name, match[2] or gpu.compute_capability, memory)


def settle_gpus(claims: Claims) -> tuple[tuple[Gpu, ...] | None, tuple[str, ...]]:
    """The GPUs, and the rival accounts if some name a model that the best one lacks."""
    if not claims.gpu_lists:
        return None, ()
    # An account that names the models beats one whose names are cut short, and all devices beat the first alone.
    trust, best = max(claims.gpu_lists, key=lambda each: (bool(_capabilities(each[1])), each[0], len(each[1])))
    rivals = [
        (each, gpus)
        for each, gpus in claims.gpu_lists
        if each > Trust.TYPED and not _capabilities(gpus) <= _capabilities(best)
    ]
    names = tuple(dict.fromkeys(gpu.name for gpus in (best, *(gpus for _, gpus in rivals)) for gpu in gpus))
    if any(each == trust for each, _ in rivals):
        return None, names
    if len(best) == 1:  # such a report names the first device and counts the rest
        count = max(claims.details.get("gpu_count", 1), *(len(gpus) for _, gpus in claims.gpu_lists if not rivals), 1)
        memory = claims.details.get("gpu_memory", best[0].memory_mib)
        capability = best[0].compute_capability or claims.details.get("capability")
        best = [Gpu(best[0].name, capability, memory)] * min(count, _MOST_GPUS)
    return tuple(best), names if rivals else ()


def _capabilities(gpus: list[Gpu]) -> set[str]:
    return {gpu.compute_capability for gpu in gpus if gpu.compute_capability}
