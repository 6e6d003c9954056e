"""Arguments that the Trainer refuses as it starts. Each has a rule for its message, which lends its id and words."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.frameworks import framework_of
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.job import SWITCH_SPELLINGS, Job
from envdoctor.model.rule import Rules
from envdoctor.model.settings import Marker, RawConfigs, Setting, text_in
from envdoctor.model.versions import Placement, place
from envdoctor.rulebook.findings import finding_of

# The distributions that serve each value of report_to, the usual one first.
_TRACKERS = {
    "wandb": ("wandb",),
    "tensorboard": ("tensorboard", "tensorboardx", "tb-nightly"),
    "mlflow": ("mlflow", "mlflow-skinny", "mlflow-tracing"),
    "comet_ml": ("comet-ml",),
    "neptune": ("neptune", "neptune-client"),
    "azure_ml": ("azureml-core",),
    "flyte": ("flytekit",),
    **{name: (name,) for name in ("clearml", "codecarbon", "dagshub", "dvclive", "swanlab", "trackio")},
}
_REFUSES_BF16_WITHOUT_GPU = ">=4.52"
# These give a CPU build of torch an accelerator.
_DEVICE_PLUGIN = re.compile(r"torch-(xla|npu|musa|mlu|neuron|tpu|supa|br)|habana|intel-extension-for-pytorch")


class _Refusal(NamedTuple):
    rule_id: str
    causes: tuple[tuple[str, Setting], ...]  # each in words
    facts: tuple[str, ...] = ()
    install: tuple[str, ...] = ()


def argument_findings(setup: RawConfigs, job: Job, environment: Environment, rules: Rules) -> Iterator[Finding]:
    built = text_in(setup.trainer, Marker.BUILDS_ARGUMENTS) == "true"
    if framework_of(job.facts).translates_settings or not (setup.uses_trainer or built):
        return
    refusals = (*_two_precisions(setup), *_bf16_on_cpu(setup, job, environment), *_trackers(setup, environment))
    for rule_id, causes, facts, install in refusals:
        rule = rules[rule_id]
        evidence = [*(f"{text}, from {setting.place}" for text, setting in causes), *facts]
        # A tracker is started by a Trainer, which a script with only its arguments may never make.
        unused = bool(install) and built and Marker.FRAMEWORK not in setup.trainer
        if not unused and all(_reaches_trainer(setting, setup) for _, setting in causes):
            finding = finding_of(rule_id, rule, environment, rule.severity, "known", evidence)
        else:
            finding = finding_of(rule_id, rule, environment, "warning", "likely", evidence)
            finding = replace(finding, condition="the script passes this setting to the Trainer unchanged")
        if install:
            first = Fix(f"Install {', '.join(install)}", install=install)
            finding = replace(finding, fixes=(first, *finding.fixes[1:]))
        yield finding


def _reaches_trainer(setting: Setting, setup: RawConfigs) -> bool:
    built = setup.trainer.get(Marker.BUILDS_ARGUMENTS)
    return not setting.assumed and (built is None or built.value is True)


def _turned_on(setup: RawConfigs, *keys: str) -> tuple[tuple[str, Setting], ...]:
    return tuple((f"{key}=true", setup.trainer[key]) for key in keys if _switch(setup, key))


def _switch(setup: RawConfigs, key: str) -> bool | None:
    """One that is left out is off."""
    setting = setup.trainer.get(key)
    return SWITCH_SPELLINGS.get(setting.lower_text) if setting and setting.value is not None else False


def _two_precisions(setup: RawConfigs) -> Iterator[_Refusal]:
    for pair in (("fp16", "bf16"), ("fp16_full_eval", "bf16_full_eval")):
        if len(both := _turned_on(setup, *pair)) == len(pair):
            yield _Refusal("two-precisions-chosen", both)


def _bf16_on_cpu(setup: RawConfigs, job: Job, environment: Environment) -> Iterator[_Refusal]:
    """Only a CPU build is sure to see no GPU. Any other may be on a login node."""
    packages = environment.packages
    only_cpu = environment.backend == "cpu" and environment.platform != "macos" and environment.packages_complete
    refuses = place(packages.get("transformers"), _REFUSES_BF16_WITHOUT_GPU) is Placement.INSIDE
    # A bare --no_cuda is read as cuda=false.
    may_ask_for_cpu = "cuda" in setup.trainer or any(_switch(setup, key) is not False for key in ("use_cpu", "no_cuda"))
    if not (only_cpu and refuses) or may_ask_for_cpu or any(map(_DEVICE_PLUGIN.match, packages)):
        return
    asked = _turned_on(setup, "bf16_full_eval")
    if job.facts.get("precision") == "bf16":
        asked = _turned_on(setup, "bf16") or _bf16_by_default(setup) or asked
    if asked:
        facts = ("use_cpu is not set", f"torch {packages.get('torch')} is a CPU build")
        yield _Refusal("bf16-without-gpu", asked, (*facts, f"transformers {packages['transformers']} is installed"))


def _bf16_by_default(setup: RawConfigs) -> tuple[tuple[str, Setting], ...]:
    trainer = setup.trainer_job.without_assumptions()
    by_default = trainer.facts.get("precision") == "bf16" and trainer.source_kind("precision") == "default"
    return (("bf16=true", Setting(True, trainer.sources["precision"])),) if by_default else ()


def _trackers(setup: RawConfigs, environment: Environment) -> Iterator[_Refusal]:
    if not (setting := setup.trainer.get("report_to")):
        return
    named = setting.value if isinstance(setting.value, list) else [setting.value]
    missing = defaultdict(list)
    for name, providers in _TRACKERS.items():
        if name in named and all(map(environment.lacks, providers)):
            missing[name if name in ("wandb", "tensorboard", "mlflow") else "tracker"].append(name)
    for subject, names in missing.items():
        install = tuple(_TRACKERS[name][0] for name in names)
        absent = tuple(f"{package} is not installed" for package in install)
        yield _Refusal(f"{subject}-missing", ((f"report_to names {' and '.join(names)}", setting),), absent, install)
