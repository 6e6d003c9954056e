"""What each trainer does about the settings that a job leaves out, by its installed version."""

import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import Job, Value, parse_fact
from envdoctor.model.setup import Setup
from envdoctor.model.versions import Placement, numbers, place
from envdoctor.read.dialects.fsdp import spellings
from envdoctor.read.dialects.statement import word
from envdoctor.read.job import Reading
from envdoctor.read.preparation import as_prepared
from envdoctor.read.subsets import without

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
    "torchtune": [(None, {"quantization": "none", "peft": "none", "compile": False, "evaluation": False})],
    "llama-recipes": [(None, {"quantization": "none", "peft": "none", "gradient_accumulation": 1})],
}
_TRL_LOADS_FP32 = ">=0.27"
_FSDP2_BY_DEFAULT = ">=5.10"
_NAMED_AS_QUANTIZED = re.compile(r"gptq|awq|bnb|[48]-?bit|int[48]|fp[48]|w[48]a\d|gpt-oss", re.IGNORECASE)


def with_defaults(reading: Reading, packages: Mapping[str, str]) -> tuple[Job, Setup]:
    job, setup = _filled_in(reading, packages)
    return as_prepared(job, setup.trainer), setup


def _filled_in(reading: Reading, packages: Mapping[str, str]) -> tuple[Job, Setup]:
    job = reading.job.over(_unless_open(reading.implied, reading))
    if reading.defaults is None:
        return job.over(_checkpoint_dtype(job, reading)), reading.setup
    library = reading.defaults
    if library == "either":
        library = "trl" if "trl" in packages or job.facts.get("framework") == "trl" else "transformers"
    defaults = _of_version(library, packages)
    if word(reading.setup.trainer.get("bf16")) in ("false", "no", "0") and library == "trl":
        # Still no more than a default: with both switches off, the launcher's precision holds.
        defaults = Job.stated_by(_source(library, packages), {"precision": "fp32"}).over(defaults)
    if reading.defaults == "either" and "framework" not in job.facts:
        # The file suits both libraries, and they differ in these.
        defaults = replace(defaults, assumed=frozenset(defaults.facts.keys() & {"precision", "gradient_checkpointing"}))
    defaults = _unless_open(defaults, reading)
    if not job.model and _NAMED_AS_QUANTIZED.search(str(job.facts.get("model", ""))):
        defaults = without(defaults, {"quantization"})
    job = _fsdp_version(job, reading, packages).over(job).over(defaults)
    job = job.over(_checkpoint_dtype(job, reading)).over(
        _unless_open(_weights(job, library, reading, packages), reading)
    )
    return job, replace(reading.setup, trainer_job=reading.setup.trainer_job.over(defaults))


def _source(library: str, packages: Mapping[str, str]) -> str:
    release = ".".join(map(str, numbers(packages.get(library, ""))[:2]))
    return " ".join(filter(None, (library, release, "default")))


def _is(library: str, bounds: str, packages: Mapping[str, str]) -> bool:
    return place(packages.get(library), bounds) is Placement.INSIDE


def _of_version(library: str, packages: Mapping[str, str]) -> Job:
    rows = [facts for bounds, facts in _DEFAULTS[library] if bounds is None or _is(library, bounds, packages)]
    return Job.stated_by(_source(library, packages), {key: value for row in rows for key, value in row.items()})


def _unless_open(job: Job, reading: Reading) -> Job:
    return without(job, set(reading.open))


def _fsdp_version(job: Job, reading: Reading, packages: Mapping[str, str]) -> Job:
    """The Trainer's own `fsdp` setting means FSDP2 in newer releases."""
    trainer = reading.setup.trainer
    unversioned = "fsdp" in trainer and trainer.keys().isdisjoint(spellings("version"))
    launched = word(reading.setup.accelerate.get("distributed_type")) == "fsdp"
    by_trainer = job.facts.get("distributed") == "fsdp" and job.sources["distributed"] != "--set" and not launched
    if (
        unversioned
        and by_trainer
        and reading.defaults != "axolotl"
        and _is("transformers", _FSDP2_BY_DEFAULT, packages)
    ):
        return Job.stated_by(job.sources["distributed"], {"distributed": "fsdp2"})
    return Job()


def _weights(job: Job, library: str, reading: Reading, packages: Mapping[str, str]) -> Job:
    if library in ("axolotl", "llamafactory"):
        # Both keep what they train in fp32 under fp16, and LLaMA-Factory does under bf16 too.
        halved = job.facts.get("precision") == "bf16" and (library == "axolotl" or job.facts.get("peft") != "none")
        return Job.stated_by(_source(library, packages), {"weights_dtype": "bf16" if halved else None})
    if library not in ("transformers", "trl") or job.facts.get("quantization") != "none":
        return Job()
    if library == "trl" and "@loads" not in reading.setup.trainer and _is("trl", _TRL_LOADS_FP32, packages):
        return Job.stated_by(_source("trl", packages), {"weights_dtype": "fp32"})
    if _is("transformers", "<5", packages):
        return Job.stated_by(_source("transformers", packages), {"weights_dtype": "fp32"})
    return _stored_dtype(job) if "@loads" in reading.setup.trainer and "transformers" in packages else Job()


def _checkpoint_dtype(job: Job, reading: Reading) -> Job:
    return _stored_dtype(job) if word(reading.open.get("weights_dtype")) == "auto" else Job()


def _stored_dtype(job: Job) -> Job:
    """What `dtype="auto"` comes to."""
    if job.model and isinstance(dtype := job.model.config.get("dtype") or job.model.config.get("torch_dtype"), str):
        with suppress(EnvdoctorError):
            return Job.stated_by(job.model.source, {"weights_dtype": parse_fact("weights_dtype", dtype)})
    return Job()
