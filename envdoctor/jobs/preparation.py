"""What a script does to its model after loading it, which overrules the settings and the defaults."""

from envdoctor.model.job import OTHER, Job
from envdoctor.model.settings import Marker, Settings


def as_prepared(job: Job, script: Settings) -> Job:
    """To be applied last, since it hangs on whether the model turns out to be quantized."""
    quantization, kbit = job.facts.get("quantization"), script.get(Marker.PREPARES_FOR_KBIT)
    quantized = quantization not in (None, "none", OTHER)
    doubted = set()
    # prepare_model_for_kbit_training casts an unquantized model to fp32, and turns checkpointing on for the others.
    if (Marker.UPCASTS in script or (kbit and not quantized)) and job.facts.get("weights_dtype") != "fp32":
        doubted.add("weights_dtype")
    if Marker.RECASTS in script:
        doubted.add("weights_dtype")
    if kbit and kbit.value and quantization != "none" and job.facts.get("gradient_checkpointing") is not True:
        doubted.add("gradient_checkpointing")
    if Marker.FREEZES in script and job.facts.get("peft") == "none":
        doubted.add("peft")
    if Marker.QUANTIZES in script and quantization == "none":
        doubted.add("quantization")
    kept = job.without({key for key in doubted if job.source_kind(key) != "set"})
    if kbit and kbit.value is True and quantized:
        assumed = "quantization" in job.assumed
        kept = kept.over(Job.stated_by(kbit.source, {"gradient_checkpointing": True}, assumed=assumed))
    return kept
