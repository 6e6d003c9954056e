"""The job facts in a model's own files."""

import json
from pathlib import Path

from tests.support.jobs import (
    check,
    check_live,
    holds,
    write,
    write_model,
)


def test_parameters_come_from_the_weights_or_else_the_config():
    from_config = check(job=write_model()).job["parameters"]
    header = json.dumps({"__metadata__": {}, "w": {"shape": [3, 5]}, "b": {"shape": [5]}}).encode()
    Path("model/model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    holds(check(set={"model": "model"}), "model_type=llama parameters=20")
    write_model(quantization_config={"quant_method": "awq"})
    holds(check(job="model/config.json"), f"quantization=awq parameters={from_config}")
    write(f"{write_model()}/model.safetensors", "version https://git-lfs.github.com/spec/v1")
    holds(check(job="model"), f"parameters={from_config}")


def test_the_cache_counts_on_this_machine_only():
    write_model("huggingface/hub/models--org--name/snapshots/abc")
    write("huggingface/hub/models--org--name/refs/main", "abc")
    holds(check_live(set={"model": "org/name"}), "model_type=llama")
    holds(check(set={"model": "org/name"}), "model_type=?")
