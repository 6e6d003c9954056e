"""Finds what makes `accelerate launch` refuse its config."""

from collections.abc import Iterator
from typing import NamedTuple

from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.job import spell
from envdoctor.model.settings import Marker, RawConfigs, Settings, Vocabulary, named, nested_in, text_in
from envdoctor.model.versions import Placement, place

_SOURCE = "https://github.com/huggingface/accelerate/blob/main/src/accelerate/commands/config/config_args.py"
_STRICT_RELEASES = ">=0.34"  # earlier ones accept an unquoted `no`, and do not insist on num_processes
_UNSET = -1  # accelerate's value for a num_processes that is not given
_MOST_KEYS_SHOWN = 5
_REMOVED_KEYS = {"ipex_config": ">=1.13"}  # for when the installed source cannot be read
# What the config may not set if it names a DeepSpeed file.
_IN_DEEPSPEED_FILE = (
    *("gradient_accumulation_steps", "gradient_clipping", "zero_stage", "zero3_save_16bit_model"),
    *(f"offload_{part}_{what}" for part in ("optimizer", "param") for what in ("device", "nvme_path")),
)


class _ConfigProblem(NamedTuple):
    """One reason for which accelerate refuses a config."""

    id: str
    title: str
    explanation: str
    keys: list[str]  # of the config
    fix: str
    versions: str | None = None  # the releases of accelerate that refuse it; None for all
    avoided_by: str | None = None  # the launcher's flag with which the same config works


def accelerate_findings(configs: RawConfigs, environment: Environment, vocabulary: Vocabulary) -> Iterator[Finding]:
    config, flags = configs.accelerate, configs.launcher
    is_from_file = any(setting.strict for setting in config.values())  # and not a framework's preset
    is_for_sagemaker = text_in(config, "compute_environment").endswith("maker")  # which has other keys
    if not is_from_file or is_for_sagemaker:
        return
    installed = environment.packages.get("accelerate")
    flags_unseen = not configs.launched or Marker.HIDDEN_FLAGS in flags
    problems = (
        *_unknown_keys(config, vocabulary),
        *_bad_values(config, flags),
        *_deepspeed_set_twice(config, flags),
        *_fsdp1_strategy_in_fsdp2(config, flags),
    )
    for problem in problems:
        placement = place(installed, problem.versions) if problem.versions else Placement.INSIDE
        if placement in (Placement.OUTSIDE, Placement.UNKNOWN):
            continue
        condition = None
        if configs.accelerate_assumed:
            condition = "the job is started with `accelerate launch`, which alone reads this file"
        elif problem.avoided_by and flags_unseen:
            condition = f"`accelerate launch` is not given {problem.avoided_by}"
        certain = placement is Placement.INSIDE and condition is None
        evidence = [f"{config[key].place} sets {key}" for key in problem.keys]
        if installed:
            evidence.append(f"accelerate {installed} is installed")
        yield Finding(
            id=problem.id,
            subjects=tuple(problem.keys),
            severity="error" if certain else "warning",
            certainty="known" if certain else "likely",
            title=problem.title,
            explanation=problem.explanation,
            evidence=tuple(evidence),
            condition=condition,
            fixes=(Fix(problem.fix),),
            sources=(_SOURCE,),
        )


def _unknown_keys(config: Settings, vocabulary: Vocabulary) -> Iterator[_ConfigProblem]:
    import difflib

    known = vocabulary.accelerate_keys
    top_level = [key for key in named(config) if "." not in key]
    if known:
        unknown = [key for key in top_level if key not in known]
    else:
        unknown = [key for key in top_level if key in _REMOVED_KEYS]
    if not unknown:
        return
    names = ", ".join(unknown[:_MOST_KEYS_SHOWN])
    if len(unknown) > _MOST_KEYS_SHOWN:
        names += f" and {len(unknown) - _MOST_KEYS_SHOWN} more"
    nearest = difflib.get_close_matches(unknown[0], sorted(known - config.keys()), n=1, cutoff=0.85)
    is_typo = nearest and len(unknown) == 1
    yield _ConfigProblem(
        id="accelerate-unknown-key",
        title=f"The installed accelerate does not accept {names} in its config",
        explanation="accelerate refuses a config that has a top-level key which it does not know. "
        "The keys change between releases.",
        keys=unknown[:_MOST_KEYS_SHOWN],
        fix=f"Rename {unknown[0]} to {nearest[0]}" if is_typo else f"Delete {names} from the config",
        versions=None if known else _REMOVED_KEYS[unknown[0]],
    )


def _bad_values(config: Settings, flags: Settings) -> Iterator[_ConfigProblem]:
    """The problems with values that no flag overrules."""
    values = {key: setting.value for key, setting in config.items() if key not in flags}
    if values.get("mixed_precision") is False:
        yield _ConfigProblem(
            id="accelerate-unquoted-value",
            title="`mixed_precision: no` needs quotes in the accelerate config",
            explanation="YAML reads a bare `no` as false. The launcher expects text, and stops with an AttributeError.",
            keys=["mixed_precision"],
            fix="Write mixed_precision: 'no'",
            versions=_STRICT_RELEASES,
        )
    if not isinstance(gpu_ids := values.get("gpu_ids"), str | None):
        listed = ",".join(map(str, gpu_ids)) if isinstance(gpu_ids, list) else gpu_ids
        yield _ConfigProblem(
            id="accelerate-unquoted-value",
            title="gpu_ids needs quotes in the accelerate config",
            explanation="YAML reads the value as a number or a list. "
            "The launcher expects text, and stops with an AttributeError.",
            keys=["gpu_ids"],
            fix=f"Write gpu_ids: '{listed}'",
        )
    distributed_type = values.get("distributed_type")
    is_literal_text = isinstance(distributed_type, str) and "$" not in distributed_type
    if is_literal_text and (capitals := str(distributed_type).upper()) != distributed_type:
        yield _ConfigProblem(
            id="accelerate-invalid-value",
            title="distributed_type must be in capitals in the accelerate config",
            explanation="accelerate compares the value exactly, and stops with a ValueError.",
            keys=["distributed_type"],
            fix=f"Write distributed_type: '{capitals}'",
        )
    processes = values.get("num_processes", 1 if distributed_type == "NO" else _UNSET)
    if processes == _UNSET and "num_processes" not in flags:
        is_unquoted_no = distributed_type is False and "num_processes" not in values
        if is_unquoted_no:
            fix = "Write distributed_type: 'NO'"
        else:
            fix = "Add num_processes to the config, or pass --num_processes"
        yield _ConfigProblem(
            id="accelerate-processes-missing",
            title="The accelerate config does not say how many processes to start",
            explanation="The launcher stops unless the config or --num_processes gives the number. "
            "It defaults to one process only with distributed_type: 'NO', in quotes.",
            keys=["distributed_type"],
            fix=fix,
            versions=_STRICT_RELEASES,
            avoided_by=None if is_unquoted_no else "--num_processes",
        )


def _deepspeed_set_twice(config: Settings, flags: Settings) -> Iterator[_ConfigProblem]:
    is_overruled = not flags.keys().isdisjoint(("multi_gpu", "use_fsdp", "use_megatron_lm", "tpu", "cpu"))
    uses_deepspeed = text_in(config, "distributed_type") == "deepspeed" and not is_overruled
    if not (uses_deepspeed and text_in(config, "deepspeed_config.deepspeed_config_file")):
        return
    keys = [f"deepspeed_config.{name}" for name in _IN_DEEPSPEED_FILE if f"deepspeed_config.{name}" in config]
    if text_in(config, "mixed_precision") and "mixed_precision" not in flags:
        keys.append("mixed_precision")
    if keys:
        names = ", ".join(key.rpartition(".")[2] for key in keys)
        yield _ConfigProblem(
            id="accelerate-deepspeed-set-twice",
            title="The accelerate config names a DeepSpeed file, and also sets what belongs in that file",
            explanation="accelerate stops with a ValueError if these keys stand beside deepspeed_config_file, "
            "even where the values agree.",
            keys=keys,
            fix=f"Move {names} into the DeepSpeed file",
        )


def _fsdp1_strategy_in_fsdp2(config: Settings, flags: Settings) -> Iterator[_ConfigProblem]:
    if text_in(config, "distributed_type") != "fsdp" or "fsdp_reshard_after_forward" in flags:
        return
    # A name in the table may have the prefix fsdp_ or not.
    keys = {name.removeprefix("fsdp_"): f"fsdp_config.{name}" for name in named(nested_in(config, "fsdp_config"))}
    version_key, reshard_key = keys.get("version", ""), keys.get("reshard_after_forward", "")
    reshard = text_in(config, reshard_key)
    if text_in(config, version_key) == "2" and "shard" in reshard:
        yield _ConfigProblem(
            id="accelerate-invalid-value",
            title="FSDP2 takes true or false for reshard_after_forward",
            explanation="The names of sharding strategies belong to FSDP1. "
            "With fsdp_version: 2, accelerate stops with a ValueError.",
            keys=[version_key, reshard_key],
            fix=f"Write fsdp_reshard_after_forward: {spell(reshard in ('full_shard', 'hybrid_shard'))}",
        )
