"""Has gloo answer for NCCL, and keeps DDP, DataParallel and device meshes on the CPU."""

from __future__ import annotations

import inspect
from typing import Any, Callable

from ... import events
from ...patching import on_import, wrap
from . import gpu
from .placement import on_cpu


def replace_arguments(owner: Any, name: str, **replacements: Callable[[Any], Any]) -> None:
    """Patches a function so that each named argument, however it is passed, goes through its replacement first."""
    if not hasattr(owner, name):
        return
    positions = list(inspect.signature(getattr(owner, name)).parameters)

    @wrap(owner, name)
    def call(original: Any, *args: Any, **kwargs: Any) -> Any:
        def replaced(key: str, value: Any) -> Any:
            return replacements[key](value) if key in replacements else value

        leading = [replaced(key, value) for key, value in zip(positions, args)]
        return original(*leading, *args[len(leading) :], **{key: replaced(key, kwargs[key]) for key in kwargs})


def _dropped(_value: Any) -> None:
    return None


def _gloo(backend: Any) -> Any:
    if backend is not None and "nccl" not in str(backend).lower() and backend != "undefined":
        return backend
    events.change("cuda", "gloo stands in for NCCL")
    return "gloo"


@on_import("torch.distributed.distributed_c10d")
def _simulate_nccl(c10d: Any) -> None:
    c10d.is_nccl_available = lambda: gpu.is_visible()
    replace_arguments(c10d, "barrier", device_ids=_dropped)
    replace_arguments(
        c10d, "new_group", backend=lambda name: name and _gloo(name), pg_options=_dropped, device_id=_dropped
    )
    replace_arguments(c10d, "init_process_group", backend=_gloo, pg_options=_dropped, device_id=_dropped)

    @wrap(c10d, "init_process_group")
    def init_process_group(original: Any, backend: Any = None, *args: Any, **kwargs: Any) -> None:
        original(backend, *args, **kwargs)
        gpu.state.ranks = c10d.get_world_size()


@on_import("torch")
def _simulate_data_parallel(torch: Any) -> None:
    replace_arguments(
        torch.nn.parallel.DistributedDataParallel, "__init__", device_ids=_dropped, output_device=_dropped
    )

    @wrap(torch.nn.DataParallel, "__init__")
    def wrap_without_replicas(
        _original: Any, self: Any, module: Any, *_args: Any, dim: int = 0, **_kwargs: Any
    ) -> None:
        events.change("cuda", "DataParallel runs one copy of the model")
        torch.nn.Module.__init__(self)
        self.module, self.device_ids, self.dim = module, [], dim


@on_import("torch.distributed.device_mesh")
def _keep_meshes_on_cpu(device_mesh: Any) -> None:
    replace_arguments(device_mesh, "init_device_mesh", device_type=on_cpu)
    replace_arguments(device_mesh.DeviceMesh, "__init__", device_type=on_cpu)
