"""CUDA's streams, events and random generators, for a device that does all its work at once."""

from __future__ import annotations

import sys
import time
from typing import Any

from . import gpu


class Event:
    """Stands in for torch.cuda.Event, and measures the CPU's time."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        self._seconds = time.perf_counter()

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        return (end_event._seconds - self._seconds) * 1000

    def query(self) -> bool:
        return True

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Stream:
    """Stands in for torch.cuda.Stream."""

    cuda_stream = stream_id = priority = 0

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        self.device_index = gpu.state.current

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_exception: object) -> None:
        pass

    @property
    def device(self) -> Any:
        return sys.modules["torch"].device("cuda", self.device_index)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def wait_event(self, event: Any) -> None:
        pass

    def wait_stream(self, stream: Any) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Generator:
    """Stands in for a GPU's default generator. It draws nothing, and takes the state that a real one has saved."""

    def __init__(self) -> None:
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Generator:
        self._state = (seed % 2**64).to_bytes(16, "little")  # the seed, and then an offset
        return self

    def initial_seed(self) -> int:
        return int.from_bytes(self._state[:8], "little")

    seed = initial_seed

    def get_state(self) -> Any:
        torch = sys.modules["torch"]
        return torch.tensor(list(self._state), dtype=torch.uint8, device="cpu")

    def set_state(self, new_state: Any) -> None:
        self._state = bytes(new_state.tolist())
