"""What each trainer does about the settings that a job leaves out, by its installed version."""

import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from envdoctor.frameworks.builder import word
from envdoctor.frameworks.fsdp import spellings
from envdoctor.jobs.preparation import as_prepared
from envdoctor.jobs.reader import Reading
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import Job, Value, parse_fact
from envdoctor.model.setup import ON_CPU, Setup
from envdoctor.model.subsets import without
from envdoctor.model.versions import Placement, numbers, place

Facts = dict[str, Value]

_PLAIN: Facts = {
    "quantization": "none",
    "peft": "none",
    "gradient_checkpointing": False,
    "gradient_accumulation": 1,
    "compile": False,
    "evaluation": False,
    "resume": False,
}
_TRL: Facts = {key: value for key, value in _PLAIN.items() if key != "gradient_checkpointing"}
# A row with a range applies only where the version is known to lie in it.
_DEFAULTS: dict[str, list[tuple[str | None, Facts]]] = {
    "transformers": [(None, _PLAIN | {"precision": "fp32", "batch_size": 8})],
    "trl": [
        (None, _TRL | {"batch_size": 8}),
        ("<0.19", {"precision": "fp32"}),
        (">=0.19", {"precision": "bf16"}),
        ("<0.22", {"gradient_checkpointing": False}),
        (">=0.22", {"gradient_checkpointing": True}),
    ],
    "axolotl": [(None, _PLAIN | {"trainer": "sft"})],
    "llamafactory": [
        (None, _PLAIN | {"peft": "lora", "gradient_checkpointing": True, "trainer": "sft"}),
        (None, {"precision": "fp32", "batch_size": 8}),
    ],
    "llamafactory-v1": [
        (None, {key: value for key, value in _TRL.items() if key != "evaluation"} | {"batch_size": 1}),
        ("<0.9.5", {"precision": "fp32"}),
        (">=0.9.5", {"precision": "bf16", "gradient_checkpointing": True}),
    ],
    # It replaces the defaults of TRL's configs with its own, which differ between releases.
    "unsloth": [(None, {key: value for key, value in _TRL.items() if key != "gradient_accumulation"})],
    "torchtune": [(None, {"quantization": "none", "peft": "none", "compile": False, "evaluation": False})],
    "llama-recipes": [(None, {"quantization": "none", "peft": "none", "gradient_accumulation": 1})],
}
_FLASH_PACKAGES = {"flash_attention_2": "flash-attn", "flash_attention_3": "flash-attn-3"}
_TRL_LOADS_FP32 = ">=0.27"
_FSDP2_BY_DEFAULT = ">=5.10"
_NAMED_AS_QUANTIZED = re.compile(r"gptq|awq|bnb|[48]-?bit|int[48]|fp[48]|w[48]a\d|gpt-oss", re.IGNORECASE)


def with_defaults(reading: Reading, packages: Mapping[str, str]) -> tuple[Job, Setup]:
    job, setup = _filled_in(reading, packages)
    if reading.defaults and reading.defaults.program == "llamafactory" and _falls_back(job, packages):
        job = without(job, {"attention"}).over(Job(model=job.model, options=job.options))
    job = as_prepared(job, setup.trainer)
    if _asks_for_cpu(setup):
        job = replace(job, options=job.options | {ON_CPU: True})
    may_quantize = "quantization" in reading.open and "quantization" not in job.without_assumptions().facts
    if may_quantize and "weights_dtype" in job.facts and job.origin("weights_dtype") != "set":
        job = replace(job, assumed=job.assumed | {"weights_dtype"})  # quantized weights are not kept in that dtype
    return job, setup


def _asks_for_cpu(setup: Setup) -> bool:
    switches = (setup.accelerate.get("use_cpu"), setup.trainer.get("use_cpu"), setup.trainer.get("no_cuda"))
    by_launcher = "cpu" in setup.launcher or word(setup.accelerate.get("distributed_type")) == "multi_cpu"
    # A bare --no_cuda is read as cuda=false.
    return by_launcher or "true" in map(word, switches) or word(setup.trainer.get("cuda")) == "false"


def _falls_back(job: Job, packages: Mapping[str, str]) -> bool:
    """LLaMA-Factory leaves the attention to transformers if the FlashAttention that it is asked for is missing."""
    package = _FLASH_PACKAGES.get(str(job.facts.get("attention")))
    return package is not None and package not in packages and job.origin("attention") != "set"


def _filled_in(reading: Reading, packages: Mapping[str, str]) -> tuple[Job, Setup]:
    job = reading.job.over(_unless_open(reading.implied, reading))
    if reading.defaults is None:
        return job.over(_checkpoint_dtype(job, reading)), reading.setup
    library, assumed = reading.defaults
    if library == "either":
        library = "trl" if "trl" in packages else "transformers"
    defaults = _of_version(library, packages)
    if word(reading.setup.trainer.get("bf16")) in ("false", "no", "0") and library == "trl":
        # Still no more than a default: with both switches off, the launcher's precision holds.
        defaults = _by_default(library, packages, {"precision": "fp32"}).over(defaults)
    if assumed:
        defaults = defaults.as_assumed()
    defaults = _unless_open(defaults, reading)
    if not job.model and _NAMED_AS_QUANTIZED.search(str(job.facts.get("model", ""))):
        defaults = without(defaults, {"quantization"})
    job = _fsdp_version(job, reading, packages).over(job).over(defaults)
    weights = _unless_open(_weights(job, library, reading, packages), reading)
    if assumed or not job.assumed.isdisjoint(("quantization", "peft")):
        weights = weights.as_assumed()
    job = job.over(_checkpoint_dtype(job, reading)).over(weights)
    return job, replace(reading.setup, trainer_job=reading.setup.trainer_job.over(defaults))


def _by_default(library: str, packages: Mapping[str, str], facts: Mapping[str, Value | None]) -> Job:
    package = library.removesuffix("-v1")
    release = ".".join(map(str, numbers(packages.get(package, ""))[:2]))
    return Job.stated_by(" ".join(filter(None, (package, release, "default"))), facts, origin="default")


def _is(library: str, bounds: str, packages: Mapping[str, str]) -> bool:
    return place(packages.get(library.removesuffix("-v1")), bounds) is Placement.INSIDE


def _of_version(library: str, packages: Mapping[str, str]) -> Job:
    rows = [facts for bounds, facts in _DEFAULTS[library] if bounds is None or _is(library, bounds, packages)]
    return _by_default(library, packages, {key: value for row in rows for key, value in row.items()})


def _unless_open(job: Job, reading: Reading) -> Job:
    return without(job, set(reading.open))


def _fsdp_version(job: Job, reading: Reading, packages: Mapping[str, str]) -> Job:
    """The Trainer's own `fsdp` setting means FSDP2 in newer releases."""
    trainer = reading.setup.trainer
    unversioned = "fsdp" in trainer and trainer.keys().isdisjoint(spellings("version"))
    launched = word(reading.setup.accelerate.get("distributed_type")) == "fsdp"
    by_trainer = job.facts.get("distributed") == "fsdp" and job.origin("distributed") != "set" and not launched
    if (
        unversioned
        and by_trainer
        and job.facts.get("framework") != "axolotl"
        and _is("transformers", _FSDP2_BY_DEFAULT, packages)
    ):
        assumed = "distributed" in job.assumed
        return Job.stated_by(job.sources["distributed"], {"distributed": "fsdp2"}, assumed=assumed)
    return Job()


def _weights(job: Job, library: str, reading: Reading, packages: Mapping[str, str]) -> Job:
    if library in ("axolotl", "llamafactory"):
        # Both keep what they train in fp32 under fp16, and LLaMA-Factory does under bf16 too.
        halved = job.facts.get("precision") == "bf16" and (library == "axolotl" or job.facts.get("peft") != "none")
        return _by_default(library, packages, {"weights_dtype": "bf16" if halved else None})
    if library == "llamafactory-v1":
        return _by_default(library, packages, {"weights_dtype": "fp32" if job.facts.get("peft") == "none" else None})
    if library not in ("transformers", "trl") or job.facts.get("quantization") != "none":
        return Job()
    if library == "trl" and "@loads" not in reading.setup.trainer and _is("trl", _TRL_LOADS_FP32, packages):
        return _by_default("trl", packages, {"weights_dtype": "fp32"})
    if _is("transformers", "<5", packages):
        return _by_default("transformers", packages, {"weights_dtype": "fp32"})
    return _stored_dtype(job) if "@loads" in reading.setup.trainer and "transformers" in packages else Job()


def _checkpoint_dtype(job: Job, reading: Reading) -> Job:
    return _stored_dtype(job) if word(reading.open.get("weights_dtype")) == "auto" else Job()


def _stored_dtype(job: Job) -> Job:
    """What `dtype="auto"` comes to."""
    if job.model and isinstance(dtype := job.model.config.get("dtype") or job.model.config.get("torch_dtype"), str):
        with suppress(EnvdoctorError):
            facts = {"weights_dtype": parse_fact("weights_dtype", dtype)}
            return Job.stated_by(job.model.source, facts, assumed="model_type" in job.assumed)
    return Job()
