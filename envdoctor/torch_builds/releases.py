"""The table of torch's releases on PyPI."""

from functools import cache

import msgspec

from envdoctor.model.versions import numbers
from envdoctor.runtime.shipped import shipped_table


class TorchRelease(msgspec.Struct, frozen=True):
    torch: str  # the last release of its series
    pypi_cuda: str
    triton: str  # a series
    python: str  # a range

    @property
    def pypi_tag(self) -> str:
        return "cu" + self.pypi_cuda.replace(".", "")


@cache
def torch_releases() -> tuple[TorchRelease, ...]:
    """Newest first."""
    return shipped_table("torch-releases", dict[str, tuple[TorchRelease, ...]])["release"]


def series_record(version: str) -> TorchRelease | None:
    """The row for the series that a version of torch belongs to."""
    return next((each for each in torch_releases() if numbers(each.torch)[:2] == numbers(version)[:2]), None)
