"""What makes `accelerate launch` refuse its config."""

from collections.abc import Iterator
from typing import NamedTuple

from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.settings import Marker, RawConfigs, Settings, Vocabulary, named, text_in
from envdoctor.model.versions import Placement, place

_SOURCE = "https://github.com/huggingface/accelerate/blob/main/src/accelerate/commands/config/config_args.py"
_STRICT = ">=0.34"  # earlier releases forgave an unquoted `no`, and had no use for num_processes: -1
_REMOVED_KEYS = {"ipex_config": ">=1.13"}  # for when the installed source cannot be read
_IN_DEEPSPEED_FILE = (
    *("gradient_accumulation_steps", "gradient_clipping", "zero_stage", "zero3_save_16bit_model"),
    *(f"offload_{part}_{what}" for part in ("optimizer", "param") for what in ("device", "nvme_path")),
)


class _Problem(NamedTuple):
    id: str
    title: str
    explanation: str
    keys: list[str]
    fix: str
    versions: str = "*"
    cured_by_flag: bool = False  # a flag of the launcher makes the same config work


def accelerate_findings(setup: RawConfigs, environment: Environment, vocabulary: Vocabulary) -> Iterator[Finding]:
    config = setup.accelerate
    if not any(setting.strict for setting in config.values()) or text_in(config, "compute_environment").endswith(
        "maker"
    ):
        return
    installed = environment.packages.get("accelerate")
    for problem in (
        *_unknown_keys(config, vocabulary),
        *_traps(config, setup.launcher),
        *_sharding(config, setup.launcher),
    ):
        placement = Placement.INSIDE if problem.versions == "*" else place(installed, problem.versions)
        if placement in (Placement.OUTSIDE, Placement.UNKNOWN):
            continue
        flags_unseen = not setup.launched or Marker.HIDDEN_FLAGS in setup.launcher
        certain = placement is Placement.INSIDE and not setup.accelerate_assumed
        certain = certain and not (problem.cured_by_flag and flags_unseen)
        yield Finding(
            id=problem.id,
            subjects=tuple(problem.keys),
            severity="error" if certain else "warning",
            certainty="known" if certain else "likely",
            title=problem.title,
            explanation=problem.explanation,
            evidence=(
                *(f"{config[key].place} sets {key}" for key in problem.keys),
                *([f"accelerate {installed} is installed"] if installed else []),
                *(["only `accelerate launch` reads this file"] if setup.accelerate_assumed else []),
            ),
            fixes=(Fix(problem.fix),),
            sources=(_SOURCE,),
        )


def _unknown_keys(config: Settings, vocabulary: Vocabulary) -> Iterator[_Problem]:
    import difflib

    known = vocabulary.accelerate_keys
    strays = [key for key in named(config) if "." not in key and (key not in known if known else key in _REMOVED_KEYS)]
    if strays:
        nearest = difflib.get_close_matches(strays[0], sorted(known - config.keys()), n=1, cutoff=0.85)
        names = ", ".join(strays[:5]) + ", ..." * (len(strays) > 5)
        is_typo = nearest and len(strays) == 1
        yield _Problem(
            "accelerate-unknown-key",
            f"This accelerate does not know {names} in its config",
            "accelerate refuses a config with any top-level key that it lacks, and the keys change between releases.",
            strays[:5],
            f"Rename {strays[0]} to {nearest[0]}" if is_typo else f"Delete {names} from the config",
            "*" if known else _REMOVED_KEYS[strays[0]],
        )


def _traps(config: Settings, flags: Settings) -> Iterator[_Problem]:
    values = {key: setting.value for key, setting in config.items() if key not in flags}
    kind = values.get("distributed_type")
    if values.get("mixed_precision") is False:
        yield _Problem(
            "accelerate-unquoted-value",
            "mixed_precision: no needs quotes",
            "YAML reads a bare `no` as false, and the launcher dies with AttributeError where it expects text.",
            ["mixed_precision"],
            "Write mixed_precision: 'no'",
            _STRICT,
        )
    if not isinstance(ids := values.get("gpu_ids"), str | None):
        listed = ",".join(map(str, ids)) if isinstance(ids, list) else ids
        yield _Problem(
            "accelerate-unquoted-value",
            "gpu_ids needs quotes",
            "YAML reads it as a number or a list, and the launcher dies with AttributeError where it expects text.",
            ["gpu_ids"],
            f"Write gpu_ids: '{listed}'",
        )
    if isinstance(kind, str) and kind != kind.upper() and "$" not in kind:
        yield _Problem(
            "accelerate-invalid-value",
            "distributed_type must be in capitals",
            "accelerate looks the value up exactly, and raises ValueError.",
            ["distributed_type"],
            f"Write distributed_type: '{kind.upper()}'",
        )
    if "num_processes" not in flags and values.get("num_processes", 1 if kind == "NO" else -1) == -1:
        unquoted = kind is False and "num_processes" not in values
        yield _Problem(
            "accelerate-processes-missing",
            "The accelerate config does not say how many processes to start",
            "The launcher stops unless the config or --num_processes gives the number. "
            "It takes one for granted only with distributed_type: 'NO', in quotes.",
            ["distributed_type"],
            "Write distributed_type: 'NO'" if unquoted else "Add num_processes to the config, or pass --num_processes",
            _STRICT,
            cured_by_flag=not unquoted,
        )


def _sharding(config: Settings, flags: Settings) -> Iterator[_Problem]:
    kind = text_in(config, "distributed_type")
    overruled = not flags.keys().isdisjoint(("multi_gpu", "use_fsdp", "use_megatron_lm", "tpu", "cpu"))
    if kind == "deepspeed" and not overruled and text_in(config, "deepspeed_config.deepspeed_config_file"):
        doubled = [f"deepspeed_config.{key}" for key in _IN_DEEPSPEED_FILE if f"deepspeed_config.{key}" in config]
        if text_in(config, "mixed_precision") and "mixed_precision" not in flags:
            doubled.append("mixed_precision")
        if doubled:
            yield _Problem(
                "accelerate-deepspeed-set-twice",
                "The accelerate config names a DeepSpeed file, and also sets what belongs in it",
                "With deepspeed_config_file, accelerate raises ValueError at these keys even where the values agree.",
                doubled,
                f"Move {', '.join(key.rpartition('.')[2] for key in doubled)} into the DeepSpeed file",
            )
    fsdp = {
        key.removeprefix("fsdp_config.").removeprefix("fsdp_"): key
        for key in named(config)
        if key.startswith("fsdp_config.")
    }
    version, reshard = (text_in(config, fsdp.get(name, "")) for name in ("version", "reshard_after_forward"))
    if kind == "fsdp" and version == "2" and "shard" in reshard and "fsdp_reshard_after_forward" not in flags:
        yield _Problem(
            "accelerate-invalid-value",
            "FSDP2 takes true or false for reshard_after_forward",
            "The names of sharding strategies belong to FSDP1, and raise ValueError with fsdp_version: 2.",
            [fsdp["version"], fsdp["reshard_after_forward"]],
            f"Write fsdp_reshard_after_forward: {str(reshard in ('full_shard', 'hybrid_shard')).lower()}",
        )
