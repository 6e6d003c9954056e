"""Models on disk, and what is wrong in the configs themselves."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import envdoctor
from tests.support.cli import finding, problems
from tests.support.jobs import (
    KEYS,
    VALUES,
    check,
    holds,
    troubles,
    write,
)

LLAMA = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": 99}
LLAMA |= {"num_attention_heads": 4}
GPU = "Tesla T4,7,5,15360"
SINGLE = "distributed_type: 'NO'\n"


def model(folder="model", tokenizer=None, **config):
    write(f"{folder}/config.json", json.dumps(LLAMA | config))
    write(f"{folder}/tokenizer_config.json", json.dumps({"tokenizer_class": tokenizer}))
    return folder


def live(**options):
    """Against the real accelerate and transformers."""
    return envdoctor.check(no_probes=True, **options)


def test_parameters_come_from_the_weights_or_else_the_config():
    from_config = check(job=model()).job["parameters"]
    header = json.dumps({"__metadata__": {}, "w": {"shape": [3, 5]}, "b": {"shape": [5]}}).encode()
    Path("model/model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    holds(check(set={"model": "model"}), "model_type=llama parameters=20")
    model(quantization_config={"quant_method": "awq"})
    holds(check(job="model/config.json"), f"quantization=awq parameters={from_config}")
    write(f"{model()}/model.safetensors", "version https://git-lfs.github.com/spec/v1")
    holds(check(job="model"), f"parameters={from_config}")


def test_the_cache_counts_on_this_machine_only():
    model("huggingface/hub/models--org--name/snapshots/abc")
    write("huggingface/hub/models--org--name/refs/main", "abc")
    holds(live(set={"model": "org/name"}), "model_type=llama")
    holds(check(set={"model": "org/name"}), "model_type=?")


def test_a_model_type_that_transformers_lacks():
    (found,) = [
        each
        for each in live(job=model(model_type="new", transformers_version="99.1")).findings
        if each.id == "model-type-unknown"
    ]
    assert (found.severity, found.fixes[0].install) == ("error", ("transformers>=99.1",))
    assert "model-type-unknown" not in troubles(live(job=model(model_type="new", auto_map={"AutoConfig": "a.B"})))
    assert troubles(live(job=model(model_type="gpt-sw3", tokenizer="LLaMATokenizer"))) == troubles(live())


def test_a_tokenizer_class_that_transformers_4_lacks(venv):
    venv.add_torch("2.3.1+cpu").add("transformers", "4.31.0")
    write(venv.site / "transformers" / "__init__.py", "raise SystemExit")
    write(venv.site / "transformers" / "models" / "a" / "tokenization_a.py", "class OldTokenizerFast(Base): ...")
    assert problems(venv.report("--job", model(tokenizer="OldTokenizer"))) == {}
    assert problems(venv.report("--job", model(tokenizer="NewTokenizer"))) == {"tokenizer-class-unknown": "error"}


def test_the_misspelt_llama_tokenizer_is_one_finding():
    model(tokenizer="LLaMATokenizer")
    assert troubles(check("transformers==4.31.0", job="model")) == {"llama-tokenizer-class-unknown": "error"}
    named = check("transformers==4.31.0", job="model", set={"model": "decapoda-research/llama-7b-hf"})
    assert troubles(named) == {"llama-tokenizer-misspelled": "error"}
    script = write("t.py", "LlamaTokenizer.from_pretrained('model')\nLlamaForCausalLM.from_pretrained('model')")
    assert troubles(check("transformers==4.31.0", job=script)) == {}


ACCELERATE_CASES = [
    (SINGLE + "fp16: false\ndowncast_bf16: 'no'\ngpu_ids: '0'", None),
    (SINGLE + "num_proceses: 1", "accelerate-unknown-key"),
    (SINGLE + "mixed_precision: no", "accelerate-unquoted-value"),
    (SINGLE + "gpu_ids: 0", "accelerate-unquoted-value"),
    ("distributed_type: NO", "accelerate-processes-missing"),
    ("distributed_type: NO\nnum_processes: 1", None),
    ("distributed_type: 'no'\nnum_processes: 1", "accelerate-invalid-value"),
    (
        "distributed_type: FSDP\nnum_processes: 1\nfsdp_config: {version: 2, fsdp_reshard_after_forward: FULL_SHARD}",
        "accelerate-invalid-value",
    ),
    (
        "distributed_type: DEEPSPEED\nnum_processes: 1\ndeepspeed_config: {deepspeed_config_file: d, zero_stage: 2}",
        "accelerate-deepspeed-set-twice",
    ),
]


@pytest.mark.parametrize(("config", "expected"), ACCELERATE_CASES)
def test_what_accelerate_refuses(config, expected):
    found = troubles(live(job=write("a.yaml", config)))
    assert [each for each in found if each.startswith("accelerate-")] == [expected] * bool(expected)
    assert not expected or found[expected] == "error"


def test_a_paste_is_judged_by_version():
    config = write("a.yaml", SINGLE + "mixed_precision: no\nipex_config: {}\nfuture: 1")
    assert troubles(check("accelerate==0.33.0", job=config)) == troubles(check(job=config)) == {}
    assert set(troubles(check("accelerate==1.12.0", job=config))) == {"accelerate-unquoted-value"}
    assert "accelerate-unknown-key" in troubles(check("accelerate==1.13.0", job=config))


def test_an_assumed_config_only_warns(venv):
    venv.add_torch("2.3.1+cpu").add("accelerate", "1.2.1")
    write("huggingface/accelerate/default_config.yaml", SINGLE + "gpu_ids: 0")
    answer = venv.report()
    assert problems(answer) == {"accelerate-unquoted-value": "warning"}
    assert "default_config.yaml, line 2" in finding(answer, "accelerate-unquoted-value")["evidence"][0]


@pytest.mark.parametrize(
    ("engine", "severity"),
    [
        (
            {"bf16": {"enabled": "auto"}, "optimizer": {"params": {"lr": 0.00002}}, "gradient_accumulation_steps": 4},
            None,
        ),
        ({"fp16": {"enabled": True}}, "error"),
        ({"gradient_accumulation_steps": 2}, "error"),
        ({"optimizer": {"params": {"lr": 0.001}}}, "error"),
        ({"train_micro_batch_size_per_gpu": 1}, "warning"),
    ],
)
def test_deepspeed_against_the_trainer(engine, severity):
    write("ds.json", json.dumps(engine))
    job = "model_name_or_path: m\nbf16: true\nlearning_rate: 2e-5\ngradient_accumulation_steps: 4\ndeepspeed: ds.json"
    assert troubles(check(job=write("job.yaml", job))).get("deepspeed-contradicts-trainer") == severity


@pytest.mark.parametrize(
    ("command", "severity"),
    [
        ("torchrun --nproc_per_node 2 t.py", None),
        ("torchrun --nproc_per_node 4 t.py", "error"),
        ("accelerate launch --multi_gpu --num_processes 4 --num_machines 2 t.py", None),
        ("CUDA_VISIBLE_DEVICES=1 torchrun --nproc_per_node 2 t.py", "error"),
        ("srun torchrun --nproc_per_node 8 t.py", None),
    ],
)
def test_more_processes_than_gpus(venv, machine, command, severity):
    machine(GPU, GPU)
    venv.add_torch("2.3.1+cu121", cuda="12.1")
    assert troubles(live(python=venv.python, command=command)).get("more-processes-than-gpus") == severity


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.dictionaries(KEYS, VALUES, max_size=6))
def test_any_config_is_checked_or_refused(config):
    with suppress(envdoctor.EnvdoctorError):
        check("accelerate==1.13.0", job=write("job.json", json.dumps(config)))
