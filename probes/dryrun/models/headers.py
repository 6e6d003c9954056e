"""Reads the names, shapes and dtypes of a checkpoint's tensors, and none of their values."""

from __future__ import annotations

import collections
import json
import math
import mmap
import os
import pickle
import struct
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple, Tuple

Shape = Tuple[int, ...]

_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit
_MAX_ALLOCATED_BYTES = 2**16
_LEGACY_PREAMBLE_PICKLES = 3  # a magic number, a version and a description of the machine
_DTYPES = {
    "F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "I64": "int64", "I32": "int32",
    "DoubleStorage": "float64", "FloatStorage": "float32", "HalfStorage": "float16", "BFloat16Storage": "bfloat16",
    "LongStorage": "int64", "IntStorage": "int32",
}  # fmt: skip


class StoredTensor(NamedTuple):
    shape: Shape
    dtype: str  # as torch names it. Quantized and rarer ones are "uint8".


class Header(NamedTuple):
    tensors: dict[str, StoredTensor]
    metadata: dict[str, str] | None = None


def read_header(path: str) -> Header | None:
    """Returns None for a file that is absent, damaged or anything but a flat state dict."""
    try:
        with Path(path).open("rb") as file:
            return _read_safetensors(file) if path.endswith(".safetensors") else _read_pickled(file)
    except Exception:  # a damaged pickle can raise any exception
        return None


def meta_state(header: Header) -> dict[str, Any]:
    """Returns a state dict of tensors without values."""
    import torch

    return {
        name: torch.empty(stored.shape, dtype=getattr(torch, stored.dtype), device="meta")
        for name, stored in header.tensors.items()
    }


def zero_state(header: Header) -> dict[str, Any]:
    """Returns a state dict of zeros, which take no memory until they are written to."""
    import torch

    def zeros(shape: Shape, dtype: Any) -> Any:
        size = math.prod(shape) * torch.empty((), dtype=dtype).element_size()
        if size <= _MAX_ALLOCATED_BYTES:
            return torch.zeros(shape, dtype=dtype, device="cpu")
        return torch.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), dtype=dtype).view(shape)

    return {name: zeros(stored.shape, getattr(torch, stored.dtype)) for name, stored in header.tensors.items()}


def _read_safetensors(file: IO[bytes]) -> Header | None:
    (length,) = struct.unpack("<Q", file.read(8))
    if length > _MAX_HEADER_BYTES:
        return None
    entries = json.loads(file.read(length))
    metadata = entries.pop("__metadata__", None)
    end = max((entry["data_offsets"][1] for entry in entries.values()), default=0)
    if 8 + length + end != os.fstat(file.fileno()).st_size:
        return None
    tensors = {
        name: StoredTensor(tuple(entry["shape"]), _DTYPES.get(entry["dtype"], "uint8"))
        for name, entry in entries.items()
    }
    return Header(tensors, metadata)


def _read_pickled(file: IO[bytes]) -> Header | None:
    if file.read(2) == b"PK":
        with zipfile.ZipFile(file) as archive:
            name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            stored = _ShapeUnpickler(archive.open(name)).load()
    else:
        file.seek(0)
        for _ in range(_LEGACY_PREAMBLE_PICKLES + 1):
            stored = _ShapeUnpickler(file).load()
    return Header(dict(stored)) if all(isinstance(value, StoredTensor) for value in stored.values()) else None


class _ShapeUnpickler(pickle.Unpickler):
    """Unpickles what torch.save wrote, with a StoredTensor for each tensor. It runs none of the file's code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda dtype, _offset, shape, *_: StoredTensor(tuple(shape), dtype)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module == "torch" and name.endswith("Storage"):
            return _DTYPES.get(name, "uint8")
        raise pickle.UnpicklingError(f"{module}.{name} is not part of a plain state dict")

    def persistent_load(self, storage: Any) -> Any:
        return storage[1]  # what find_class gave for its class
