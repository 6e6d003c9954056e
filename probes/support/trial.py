"""What a probe is given: the job, the device, and ways to report."""

from __future__ import annotations

import importlib.util
import inspect
import sys
import time
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Callable, Iterator

from .failure import describe
from .request import RequestFields

_GPU_BYTES = 2**30
TRAINER = "transformers.trainer"  # stands for the Trainer among the libraries that a job imports


class Skip(Exception):
    """The probe cannot run here, which says nothing against the environment."""

    def __init__(self, reason: str, lasting: bool = True) -> None:
        super().__init__(reason)
        self.lasting = lasting  # false for a reason that may pass, such as a busy GPU


class Outcome(Exception):
    """The result of a probe, as other processes reached it."""

    def __init__(self, fields: dict[str, object]) -> None:
        self.fields = fields


class WrongResult(Exception):
    """The libraries raised no error, and still did not do their work."""


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise WrongResult(problem)


def installed(package: str) -> bool:
    spec = importlib.util.find_spec(package)
    return spec is not None and spec.origin is not None  # an uninstall can leave an empty folder


def require(*packages: str) -> None:
    for package in packages:
        if not installed(package):
            raise Skip(f"{package} is not installed")


def accepted(function: Callable[..., Any], **options: Any) -> dict[str, Any]:
    """The options that the installed version of a function knows."""
    names = inspect.signature(function).parameters
    return {name: value for name, value in options.items() if name in names}


class Trial:
    def __init__(self, request: RequestFields, say: Callable[..., None]) -> None:
        self.request = request
        self.libraries = request["libraries"]  # False: not imported by the job; None: unknown
        self.job: dict[str, Any] = request["job"]
        if "peft" in self.libraries and self.job.get("quantization", "none") == "none":  # or LoRA would be assumed
            self.job = {"peft": "none", **self.job}
        self.lasting = True  # may the result be cached?
        self.private_facts = request["private_facts"]
        self.framework = request["framework"]
        self.model_config: dict[str, Any] | None = request["model_config"]
        self.target: str = request["target"]
        self.gpus: list[str] = request["gpus"]  # how CUDA_VISIBLE_DEVICES names each GPU of the job
        self.deadline: float = time.monotonic() + request["seconds"]
        self._say = say
        self._caveats: list[dict[str, object]] = []

    def imports(self, library: str) -> bool:
        """May the job import it?"""
        return self.libraries.get(library) is not False

    def exercising(self, **facts: object) -> None:
        """Say at once which job facts are being run, so that they are known even after a crash."""
        self._say(exercised=facts)

    def leaving_out(self, reasons: dict[str, str]) -> None:
        self._say(not_exercised=reasons)

    def stage(self, doing: str) -> None:
        self._say(stage=doing)

    @contextmanager
    def only_a_warning(self) -> Iterator[None]:
        """A failure in here is reported, and the probe goes on."""
        try:
            yield
        except Skip:
            raise
        except Exception as error:
            self._caveats.append(describe(error))
            self._say(caveats=self._caveats)

    @property
    def built_for_gpu(self) -> bool:
        version = getattr(sys.modules.get("torch"), "version", None)
        return bool(getattr(version, "cuda", None) or getattr(version, "hip", None))

    @cached_property
    def device(self) -> str:
        import torch

        torch.manual_seed(0)
        if self.target == "cpu" or (self.target == "any" and not torch.cuda.is_available()):
            return "cpu"
        self._say(on_gpu=True)
        torch.cuda.init()  # raises the reason, where is_available() would only say no
        torch.cuda.set_per_process_memory_fraction(
            min(1.0, _GPU_BYTES / torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory)
        )
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        return "cuda"
