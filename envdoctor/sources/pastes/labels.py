"""`Label: value` lines, as the libraries' own `env` commands, collect_env and ds_report print them."""

import re
from collections.abc import Callable

from envdoctor.model.environment import Gpu, System
from envdoctor.sources.pastes.claims import Claims, Trust
from envdoctor.sources.pastes.gpus import gpus_in
from envdoctor.sources.pastes.lines import Line
from envdoctor.sources.pastes.listings import could_be_version
from envdoctor.sources.pastes.names import NOT_INSTALLED, known_package

_LABELLED = re.compile(r"([A-Za-z][\w ()?/.-]{0,50}?)(?: ?:| \.{3,}|(?:(?<=gpu)|(?<=driver))==)(?: ?(.*))")
_NOT_ANSWERED = re.compile(r"(?:n/?a|unknown|could not collect|no cuda|<fill in>|-|\?|\[fail\].*|)", re.IGNORECASE)
_PACKAGE_LABEL = re.compile(r"(.+?)( ver(?:sion)?| info|\.__version__)?(?: \((?:gpu|accelerator|cpu)[^)]*\))?")
_NUMBER = re.compile(r"\d{1,9}(?:\.\d{1,9})*")
_SIZE = re.compile(r"(\d{1,7}(?:\.\d+)?) ?([GM])i?B", re.IGNORECASE)
_ONE_ANSWER = re.compile(
    r"(?:==? ?)?['\"]?(v?\d[\w.!+*-]*)['\"]?(?: \(.*|, unknown.*|, \w+, \w+|, \w+(?: \S+)? build)?"
)
_SYSTEMS: dict[System, str] = {
    "linux": r"linux|ubuntu|debian|centos|rhel|red hat|rocky|fedora|suse|wsl|colab|kaggle",
    "macos": r"mac ?os|darwin|os ?x",
    "windows": r"windows|\bwin(32|64|10|11)?\b",
}


class Labels:
    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._gpus: list[Gpu] = []
        self._gpu_line = -1
        self._line = Line(0, "", "", False)
        self._label = ""
        readers: dict[str, Callable[[str], object]] = {
            r"python(?: ver(?:sion)?)?": self._python,
            r"not installed": self._absent,
            r"(?:nvidia |gpu |cuda )?driver(?: version)?": self._driver,
            r"(?:python )?platform|os(?: version)?|operating system": lambda value: read_system(value, claims),
            r"g?libc(?: version)?": lambda value: self._number("glibc", value.removeprefix("glibc-")),
            r"gpus?(?: ?\d+| (?:type|name|model)s?| models and configuration)?": self._gpu,
            r"(?:accelerator|cuda device)\(s\)": self._gpu,
            r"gpu (?:number|count)|num(?:ber of)? gpus": self._gpu_count,
            r"gpu memory": lambda value: claims.detail("gpu_memory", mebibytes(value)),
            r"system ram": lambda value: claims.detail("host_memory_mib", mebibytes(value)),
            r"(?:cuda )?compute capability": lambda value: self._detail("capability", r"\d+\.\d$", value),
            r"cuda used to build pytorch|torch cuda version|torch\.version\.cuda": self._torch_cuda,
            r"rocm used to build pytorch|torch hip version": lambda value: self._detail("rocm", r"\d+\.\d+", value),
            r"cuda runtime version|nvcc(?: version)?": lambda value: self._number("nvcc", value, parts=2),
        }
        self._readers = list(readers.values())
        self._labels = re.compile("|".join(f"({pattern})" for pattern in readers))

    def read(self, line: Line) -> bool:
        if not (match := _LABELLED.fullmatch(line.text)):
            return False
        self._line, self._label, value = line, match[1].lower(), match[2]
        if not (known := self._labels.fullmatch(self._label)):
            return self._package(value)
        if not _NOT_ANSWERED.fullmatch(value) and known.lastindex:
            self._readers[known.lastindex - 1](value)
        return True

    def _package(self, value: str) -> bool:
        label = _PACKAGE_LABEL.fullmatch(self._label)
        if not (label and (name := known_package(label[1]))):
            return False
        # Only the programs write "version"; a bare name is a person's.
        trust = Trust.IMPORTED if label[2] else Trust.TYPED
        if value.lower().startswith(NOT_INSTALLED):
            self._claims.package(name, NOT_INSTALLED, trust)
        elif (answer := _ONE_ANSWER.fullmatch(value)) and could_be_version(answer[1].lstrip("v"), name):
            self._claims.package(name, answer[1].removesuffix("+unknown"), trust)
            if name == "torch" and "(XPU)" in value:
                self._claims.detail("xpu", True)
        elif re.match(r"(?i)(?:latest|main|master|nightly|source|dev|git|unknown)\b", value):
            self._claims.package(name, value, Trust.TYPED)
        else:
            return bool(label[2] and _NOT_ANSWERED.fullmatch(value))
        return True

    def _absent(self, value: str) -> None:
        for name in filter(None, map(known_package, value.split(", "))):
            self._claims.package(name, NOT_INSTALLED, Trust.IMPORTED)

    def _python(self, value: str) -> None:
        if number := re.search(r"(?<![\d./])[23](?:\.\d{1,2}){0,2}(?![\d/])", value[:40]):
            self._claims.fact("python", number[0])
        if self._label == "python":
            read_system(value.partition(", ")[2], self._claims)

    def _driver(self, value: str) -> None:
        if (number := _NUMBER.search(value)) and len(number[0].split(".")[0]) in (3, 4):
            self._claims.fact("driver", number[0])
            if ceiling := re.search(r"up to CUDA (\d+\.\d+)", value):
                self._claims.fact("driver_cuda", ceiling[1])

    def _number(self, key: str, value: str, parts: int = 3) -> None:
        if (number := _NUMBER.match(value)) and "." in number[0]:
            self._claims.fact(key, ".".join(number[0].split(".")[:parts]))

    def _detail(self, key: str, pattern: str, value: str) -> None:
        self._claims.detail(key, (match := re.match(pattern, value)) and match[0])

    def _torch_cuda(self, value: str) -> None:
        self._claims.detail("no_cuda", value.lower() == "none")
        self._number("torch_cuda", value, parts=2)

    def _gpu_count(self, value: str) -> None:
        self._claims.detail("gpu_count", int(value) if re.fullmatch(r"[0-9]{1,3}", value) else None)

    def _gpu(self, value: str) -> None:
        if value.lower() in ("none", "no", "cpu", "0") or value.startswith("none: "):
            self._claims.gpus([], Trust.TYPED)
            return
        # Logs use the same label for memory in use, a temperature or a list of indices.
        if re.match(r"(?i)[\[(]?[\d., ]+(?:[KMG]i?B?|%|C|W)?(?:[\])/ ,]|$)|true|false|yes|mps|xpu|unknown", value):
            gpus = [gpu for gpu in gpus_in(value) if gpu.compute_capability]
        else:
            gpus = gpus_in(value)
        if gpus:
            if self._line.number != self._gpu_line + 1 or re.fullmatch(r"gpu ?0|gpu type", self._label):
                self._gpus = self._claims.gpus([], Trust.LISTED)
            self._gpus += gpus if len(self._gpus) < len(gpus) * 128 else ()
            self._gpu_line = self._line.number


def mebibytes(value: str) -> int | None:
    """The reports say GB and mean GiB."""
    size = _SIZE.fullmatch(value)
    return round(float(size[1]) * (1024 if size[2] in "Gg" else 1)) if size else None


def read_system(value: str, claims: Claims, trust: Trust = Trust.IMPORTED) -> None:
    value = value.lower()
    system = next((name for name, pattern in _SYSTEMS.items() if re.search(pattern, value)), None)
    if system:
        claims.fact("platform", system, trust)
    if machine := re.search(r"x86_64|aarch64|arm64|ppc64le", value):
        claims.fact("machine", machine[0], trust)
    if glibc := re.search(r"glibc ?(\d+\.\d+)", value):
        claims.fact("glibc", glibc[1], Trust.LISTED)  # old Pythons print the glibc that they were built against
    claims.detail("wsl", "wsl" in value or (system == "linux" and "microsoft" in value))
