"""What each trainer does about the settings that a job leaves out, by its installed version."""

import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from envdoctor.facts import needed_packages, parse_fact
from envdoctor.frameworks import framework_of, transformers, trl
from envdoctor.frameworks.shared.defaults import DefaultsContext, default_job, is_installed
from envdoctor.frameworks.shared.framework import Framework
from envdoctor.frameworks.shared.fsdp import fsdp_keys
from envdoctor.jobs.preparation import as_prepared
from envdoctor.jobs.reader import ParsedJob
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import Job, Value
from envdoctor.model.settings import RawConfigs, Settings, text_in

_FSDP2_BY_DEFAULT = ">=5.10"
_NAMED_AS_QUANTIZED = re.compile(r"gptq|awq|bnb|[48]-?bit|int[48]|fp[48]|w[48]a\d|gpt-oss", re.IGNORECASE)


def with_defaults(reading: ParsedJob, packages: Mapping[str, str]) -> tuple[Job, RawConfigs]:
    job, setup = _filled_in(reading, packages)
    framework = reading.defaults and reading.defaults.framework
    if framework and framework.attention_falls_back and _lacks_attention(job, packages):
        job = job.without({"attention"})
    job = as_prepared(job, setup.trainer)
    if _asks_for_cpu(setup):
        job = job.with_private_facts(on_cpu=True)
    may_quantize = "quantization" in reading.open and "quantization" not in job.without_assumptions().facts
    if may_quantize and "weights_dtype" in job.facts and job.source_kind("weights_dtype") != "set":
        job = replace(job, assumed=job.assumed | {"weights_dtype"})  # quantized weights are not kept in that dtype
    return job, setup


def _asks_for_cpu(setup: RawConfigs) -> bool:
    switches = [text_in(setup.accelerate, "use_cpu"), *(text_in(setup.trainer, key) for key in ("use_cpu", "no_cuda"))]
    by_launcher = "cpu" in setup.launcher or text_in(setup.accelerate, "distributed_type") == "multi_cpu"
    # A bare --no_cuda is read as cuda=false.
    return by_launcher or "true" in switches or text_in(setup.trainer, "cuda") == "false"


def _lacks_attention(job: Job, packages: Mapping[str, str]) -> bool:
    """Whether the job's files ask for an attention whose package is not installed."""
    missing = [key for key, need in needed_packages(job.facts) if need.package not in packages]
    return "attention" in missing and job.source_kind("attention") != "set"


def _filled_in(reading: ParsedJob, packages: Mapping[str, str]) -> tuple[Job, RawConfigs]:
    job = reading.job.over(_unless_open(reading.implied, reading))
    if reading.defaults is None:
        return job.over(_checkpoint_dtype(job, reading)), reading.setup
    framework, assumed = reading.defaults
    if framework is None:
        framework = trl.FRAMEWORK if "trl" in packages else transformers.FRAMEWORK
    defaults = _default_facts(framework, reading.setup.trainer, packages)
    if assumed:
        defaults = defaults.as_assumed()
    defaults = _unless_open(defaults, reading)
    if not job.model and _NAMED_AS_QUANTIZED.search(str(job.facts.get("model", ""))):
        defaults = defaults.without({"quantization"})
    job = _fsdp_version(job, reading, packages).over(job).over(defaults)
    context = DefaultsContext(job, reading.setup.trainer, packages, _stored_dtype(job))
    weights = _unless_open(framework.default_weights(context), reading) if framework.default_weights else Job()
    if assumed or not job.assumed.isdisjoint(("quantization", "peft")):
        weights = weights.as_assumed()
    job = job.over(_checkpoint_dtype(job, reading)).over(weights)
    return job, replace(reading.setup, trainer_job=reading.setup.trainer_job.over(defaults))


def _default_facts(framework: Framework, settings: Settings, packages: Mapping[str, str]) -> Job:
    """The framework's defaults that apply to its installed version and to these settings."""
    facts: dict[str, Value] = {}
    for row in framework.defaults:
        fits_version = row.versions is None or is_installed(framework.package, row.versions, packages)
        if fits_version and (row.when is None or row.when(settings)):
            facts |= row.facts
    return default_job(framework.package, packages, facts)


def _unless_open(job: Job, reading: ParsedJob) -> Job:
    return job.without(set(reading.open))


def _fsdp_version(job: Job, reading: ParsedJob, packages: Mapping[str, str]) -> Job:
    """The Trainer's own `fsdp` setting means FSDP2 in newer releases."""
    trainer = reading.setup.trainer
    unversioned = "fsdp" in trainer and trainer.keys().isdisjoint(fsdp_keys("version"))
    launched = text_in(reading.setup.accelerate, "distributed_type") == "fsdp"
    by_trainer = job.facts.get("distributed") == "fsdp" and job.source_kind("distributed") != "set" and not launched
    if (
        unversioned
        and by_trainer
        and not framework_of(job.facts).translates_settings
        and is_installed("transformers", _FSDP2_BY_DEFAULT, packages)
    ):
        assumed = "distributed" in job.assumed
        return Job.stated_by(job.sources["distributed"], {"distributed": "fsdp2"}, assumed=assumed)
    return Job()


def _checkpoint_dtype(job: Job, reading: ParsedJob) -> Job:
    dtype = reading.open.get("weights_dtype")
    return _stored_dtype(job) if dtype and dtype.lower_text == "auto" else Job()


def _stored_dtype(job: Job) -> Job:
    """What `dtype="auto"` comes to."""
    if job.model and isinstance(dtype := job.model.config.get("dtype") or job.model.config.get("torch_dtype"), str):
        with suppress(EnvdoctorError):
            facts = {"weights_dtype": parse_fact("weights_dtype", dtype)}
            return Job.stated_by(job.model.source, facts, assumed="model_type" in job.assumed)
    return Job()
