"""The table of torch's release series on PyPI."""

from functools import cache

import msgspec

from envdoctor.model.versions import numbers
from envdoctor.runtime.shipped import shipped_table


class TorchSeries(msgspec.Struct, frozen=True):
    """One series of torch, such as 2.5, and what its wheels on PyPI need."""

    torch: str  # the last release of the series
    pypi_cuda: str
    triton: str  # the series that it requires
    python: str  # the range that it has wheels for

    @property
    def pypi_tag(self) -> str:
        return "cu" + self.pypi_cuda.replace(".", "")


@cache
def torch_series() -> tuple[TorchSeries, ...]:
    """Returns the table, newest series first."""
    return shipped_table("torch-releases", dict[str, tuple[TorchSeries, ...]])["release"]


def find_series(version: str) -> TorchSeries | None:
    """Returns the row for the series that a version of torch belongs to."""
    return next((series for series in torch_series() if numbers(series.torch)[:2] == numbers(version)[:2]), None)
