"""Arguments that the Trainer refuses as it starts. Each has a rule for its message, which lends its id and words."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.frameworks.builder import word
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.job import SWITCH_SPELLINGS, Job
from envdoctor.model.setup import BUILDS_ARGUMENTS, Entry, Setup
from envdoctor.model.versions import Placement, place
from envdoctor.rulebook.findings import finding_of
from envdoctor.rulebook.rule import Rules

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
    settings: tuple[tuple[str, Entry], ...]  # each in words
    facts: tuple[str, ...] = ()
    install: tuple[str, ...] = ()


def argument_findings(setup: Setup, job: Job, environment: Environment, rules: Rules) -> Iterator[Finding]:
    built = word(setup.trainer.get(BUILDS_ARGUMENTS)) == "true"
    # axolotl works the Trainer's arguments out from settings of its own.
    if job.facts.get("framework") == "axolotl" or not (setup.uses_trainer or built):
        return
    refusals = (*_two_precisions(setup), *_bf16_on_cpu(setup, job, environment), *_trackers(setup, environment))
    for rule_id, settings, facts, install in refusals:
        rule = rules[rule_id]
        evidence = [*(f"{text}, from {entry.place}" for text, entry in settings), *facts]
        # A tracker is started by a Trainer, which a script with only its arguments may never make.
        unused = bool(install) and built and "@framework" not in setup.trainer
        if not unused and all(_reaches_trainer(entry, setup) for _, entry in settings):
            finding = finding_of(rule_id, rule, environment, rule.severity, "known", evidence)
        else:
            doubt = "if the script hands that to the Trainer as it is"
            finding = finding_of(rule_id, rule, environment, "warning", "likely", [*evidence, doubt])
        if install:
            first = Fix(f"Install {', '.join(install)}", install=install)
            finding = replace(finding, fixes=(first, *finding.fixes[1:]))
        yield finding


def _reaches_trainer(entry: Entry, setup: Setup) -> bool:
    built = setup.trainer.get(BUILDS_ARGUMENTS)
    return not entry.assumed and (built is None or built.value is True)


def _turned_on(setup: Setup, *keys: str) -> tuple[tuple[str, Entry], ...]:
    return tuple((f"{key}=true", setup.trainer[key]) for key in keys if _switch(setup, key))


def _switch(setup: Setup, key: str) -> bool | None:
    """One that is left out is off."""
    entry = setup.trainer.get(key)
    return SWITCH_SPELLINGS.get(word(entry)) if entry and entry.value is not None else False


def _two_precisions(setup: Setup) -> Iterator[_Refusal]:
    for pair in (("fp16", "bf16"), ("fp16_full_eval", "bf16_full_eval")):
        if len(both := _turned_on(setup, *pair)) == len(pair):
            yield _Refusal("two-precisions-chosen", both)


def _bf16_on_cpu(setup: Setup, job: Job, environment: Environment) -> Iterator[_Refusal]:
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


def _bf16_by_default(setup: Setup) -> tuple[tuple[str, Entry], ...]:
    trainer = setup.trainer_job.without_assumptions()
    by_default = trainer.facts.get("precision") == "bf16" and trainer.origin("precision") == "default"
    return (("bf16=true", Entry(True, trainer.sources["precision"])),) if by_default else ()


def _trackers(setup: Setup, environment: Environment) -> Iterator[_Refusal]:
    if not (entry := setup.trainer.get("report_to")):
        return
    named = entry.value if isinstance(entry.value, list) else [entry.value]
    missing = defaultdict(list)
    for name, providers in _TRACKERS.items():
        if name in named and all(map(environment.lacks, providers)):
            missing[name if name in ("wandb", "tensorboard", "mlflow") else "tracker"].append(name)
    for subject, names in missing.items():
        install = tuple(_TRACKERS[name][0] for name in names)
        absent = tuple(f"{package} is not installed" for package in install)
        yield _Refusal(f"{subject}-missing", ((f"report_to names {' and '.join(names)}", entry),), absent, install)
