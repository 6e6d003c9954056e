"""Reads a model's own files, in a folder or the Hugging Face cache. Nothing is downloaded, and no weight is read."""

import math
import os
import re
from pathlib import Path
from typing import Any

from envdoctor.jobs.configs.documents import parse_json
from envdoctor.jobs.model_shape import parameter_count
from envdoctor.jobs.paths import hugging_face_home
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import OTHER, Job, Model
from envdoctor.model.source import Source
from envdoctor.runtime.files import read_text

_REPOSITORY = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}")
_MAX_HEADER_BYTES = 2**25
_is_file = os.path.isfile  # never raises, unlike Path.is_file


def cached_folder(repository: str) -> str | None:
    """The folder in the Hugging Face cache that `from_pretrained` would load without a network, if there is one."""
    if not _REPOSITORY.fullmatch(repository):
        return None
    caches = [os.environ.get(name) for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE")]
    for cache in filter(None, [*caches, f"{hugging_face_home()}/hub"]):
        root = Path(os.path.expanduser(cache), f"models--{repository.replace('/', '--')}")  # noqa: PTH111
        main = root / "refs" / "main"
        if _is_file(main):
            commit = read_text(str(main)).strip()[:64]
            snapshot = root / "snapshots" / Path(commit).name
            if is_model_folder(str(snapshot)):
                return str(snapshot)
    return None


def is_model_folder(path: str) -> bool:
    return _is_file(Path(path, "config.json"))


def read_model_folder(folder: str) -> Job:
    path = str(Path(folder, "config.json"))
    return read_model_config(parse_json(read_text(path), path), path)


def read_model_config(config: Any, path: str) -> Job:
    """The job facts in a model's parsed config, and in the weights and the tokenizer beside it."""
    if not isinstance(config, dict):
        raise EnvdoctorError(f"{path}, line 1: this is not a model's config: it holds no keys")
    # The files beside a config of another name may be any model's, so they are not read.
    folder = Path(path).parent if Path(path).name == "config.json" else None
    quantization = _quantization(config.get("quantization_config"))
    counted = _count_weights(folder) if folder and not quantization else None
    model_type = config.get("model_type")
    facts = {
        "model_type": model_type if isinstance(model_type, str) and model_type else None,
        "parameters": counted or parameter_count(config),
        "quantization": quantization,
    }
    source = Source("file", path)
    model = Model(source, config, _tokenizer_class(config, folder))
    return Job(model=model).over(Job.stated_by(source, facts))


def _tokenizer_class(config: dict[str, Any], folder: Path | None) -> str | None:
    """The class of transformers that the model names as its tokenizer. None if it brings code of its own for that."""
    tokenizer_config = _optional_json(folder / "tokenizer_config.json") if folder else {}
    name = tokenizer_config.get("tokenizer_class") or config.get("tokenizer_class")
    return name if isinstance(name, str) and not tokenizer_config.get("auto_map") else None


def _quantization(config: Any) -> str | None:
    """The `quantization` fact, from a checkpoint's quantization_config."""
    if not isinstance(config, dict) or not config:
        return None
    method = str(config.get("quant_method", "bitsandbytes")).lower()
    if method == "bitsandbytes":
        return next((bits for bits in ("4bit", "8bit") if config.get(f"load_in_{bits}")), OTHER)
    return method if method in ("gptq", "awq") else OTHER


def _optional_json(path: Path) -> dict[str, Any]:
    data = parse_json(read_text(str(path)), str(path)) if _is_file(path) else None
    return data if isinstance(data, dict) else {}


def _count_weights(folder: Path) -> int | None:
    """The number of parameters, from the safetensors headers or else their index.

    None if neither tells, as during a download or in a clone without Git LFS.
    """
    try:
        index = _optional_json(folder / "model.safetensors.index.json")
        shards = [folder / Path(name).name for name in set(index.get("weight_map", {}).values())]
        shards = shards or [folder / "model.safetensors"]
        is_complete = all(map(_is_file, shards))
        count = sum(map(_count_shard, shards)) if is_complete else index["metadata"]["total_parameters"]
    except (EnvdoctorError, OSError, LookupError, TypeError, AttributeError, ValueError):
        return None
    return count if isinstance(count, int) and 0 < count < 10**15 else None


def _count_shard(path: Path) -> int:
    """The number of parameters in a safetensors file. Raises ValueError or EnvdoctorError if it is not one."""
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        if header_size > _MAX_HEADER_BYTES:
            raise ValueError(f"{path} has no safetensors header")
        header = parse_json(file.read(header_size).decode(), str(path))  # the format prescribes UTF-8
    return sum(math.prod(map(int, tensor["shape"])) for name, tensor in header.items() if name != "__metadata__")
