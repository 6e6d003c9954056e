"""Checks the job's own configs and model. findings.py runs the parts."""

from collections.abc import Sequence

from envdoctor.model.check import Check, Context
from envdoctor.model.finding import Finding
from envdoctor.model.ids import MODEL_TYPE_UNKNOWN

_IDS = {
    "accelerate-deepspeed-set-twice",
    "accelerate-invalid-value",
    "accelerate-processes-missing",
    "accelerate-unknown-key",
    "accelerate-unquoted-value",
    "config-stray-whitespace",
    "deepspeed-contradicts-trainer",
    "llama-tokenizer-class-unknown",
    "more-processes-than-gpus",
    "tokenizer-class-unknown",
    MODEL_TYPE_UNKNOWN,
}


def _check_configs(context: Context, _earlier: Sequence[Finding]) -> list[Finding]:
    if context.configs is None:
        return []
    from envdoctor.jobs.checks.findings import config_findings  # a check without a job need not import this

    return config_findings(context.configs, context.job, context.environment, context.vocabulary, context.rules)


CONFIGS = Check(subject="the configs", run=_check_configs, ids=frozenset(_IDS))
