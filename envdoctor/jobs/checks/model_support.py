"""Finds a model type or a tokenizer class that the installed transformers lacks."""

from collections.abc import Iterator

from msgspec.structs import replace

from envdoctor.frameworks import framework_of
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.ids import MODEL_TYPE_UNKNOWN
from envdoctor.model.job import Job, Model
from envdoctor.model.rule import Rules
from envdoctor.model.settings import Marker, RawConfigs, Vocabulary
from envdoctor.model.versions import Placement, parse_version, place
from envdoctor.rulebook.conditions import judge
from envdoctor.rulebook.findings import finding_of

_LLAMA_RULES = ("llama-tokenizer-class-unknown", "llama-tokenizer-misspelled")  # the second knows repositories by name


def model_findings(
    configs: RawConfigs, job: Job, environment: Environment, vocabulary: Vocabulary, rules: Rules
) -> Iterator[Finding]:
    framework = framework_of(job.facts)
    if not job.model or framework.own_models:
        return
    # The job may register the type itself, or load another model than the one that was found.
    may_load_anyway = (
        Marker.REGISTERS_MODEL_TYPES in configs.trainer
        or "model_type" in job.assumed
        or framework.registers_model_types
    )
    for finding in _missing_classes(configs, job, job.model, environment, vocabulary, rules):
        if may_load_anyway:
            condition = "the job loads the model with transformers' Auto classes, and nothing registers it"
            finding = replace(finding, severity="warning", certainty="likely", condition=condition)
        yield finding


def _missing_classes(
    configs: RawConfigs, job: Job, model: Model, environment: Environment, vocabulary: Vocabulary, rules: Rules
) -> Iterator[Finding]:
    installed = environment.packages.get("transformers")
    model_type = model.config.get("model_type")
    remote_classes = str(model.config.get("auto_map"))  # the Auto classes for which the model has code of its own
    if vocabulary.model_types and isinstance(model_type, str) and model_type not in vocabulary.model_types:
        if "AutoConfig" not in remote_classes:
            finding = _missing_class_finding(
                MODEL_TYPE_UNKNOWN, f"model type {model_type}", "AutoConfig", model, installed
            )
            yield replace(finding, subjects=(model_type,))
        return

    # From 5.0 a name that is not found falls back to a generic tokenizer. A class that the job names is not looked up.
    loader = configs.trainer.get("tokenizer_type")
    by_auto_class = not loader or loader.value is None or loader.lower_text == "autotokenizer"
    looked_up = by_auto_class and "AutoTokenizer" not in remote_classes
    name = (model.tokenizer_class or "").removesuffix("Fast")
    if not (name and looked_up and place(installed, "<5") is Placement.INSIDE):
        return
    if name.lower() == "llamatokenizer" and name != "LlamaTokenizer":  # early checkpoints spell it LLaMATokenizer
        for rule_id in _LLAMA_RULES:
            rule = rules.get(rule_id)
            if rule and judge(rule.when, environment, job, rule.unless).truth is not False:
                evidence = [
                    f"the model in {model.source} names the tokenizer class {name}",
                    f"transformers {installed} is installed",
                ]
                yield finding_of(rule_id, rule, environment, "error", "known", evidence)
                break
    elif vocabulary.tokenizer_classes and vocabulary.tokenizer_classes.isdisjoint((name, f"{name}Fast")):
        yield _missing_class_finding(
            "tokenizer-class-unknown", f"tokenizer class {name}", "AutoTokenizer", model, installed
        )


def _missing_class_finding(finding_id: str, what: str, loader: str, model: Model, installed: str | None) -> Finding:
    """`what` is the missing model type or tokenizer class in words, and `loader` the Auto class that looks it up."""
    current, saved_by = parse_version(installed), parse_version(str(model.config.get("transformers_version")))
    if current and saved_by and saved_by.release > current.release:
        requirement = f"transformers>={saved_by.base_version}"
        fix = Fix("Upgrade transformers to the release that saved the model", install=(requirement,))
    else:
        requirement = f"transformers>{current.base_version}" if current else "transformers"
        fix = Fix("Upgrade transformers", install=(requirement,), upgrade=True)
    return Finding(
        id=finding_id,
        severity="error",
        certainty="known",
        title=f"The installed transformers does not know the {what}",
        explanation=f"{loader} cannot load the model, which brings no code of its own. "
        "Usually the model is newer than the library.",
        evidence=(f"the model in {model.source} has {what}", f"transformers {installed} is installed"),
        fixes=(fix, Fix("Import the package that registers it, if the model's authors provide one")),
    )
