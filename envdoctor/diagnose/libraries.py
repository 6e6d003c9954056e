"""Findings about libraries that are not there at all."""

from collections.abc import Iterator

from envdoctor.diagnose.torch_fit import matching_torch
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.job import CHOICES, Job, spell

_NEEDED_BY = {
    **{("peft", method): "peft" for method in CHOICES["peft"] if method != "none"},
    **{("framework", name): name for name in CHOICES["framework"]},
    ("quantization", "4bit"): "bitsandbytes",
    ("quantization", "8bit"): "bitsandbytes",
    ("distributed", "deepspeed"): "deepspeed",
}


def library_findings(environment: Environment, job: Job) -> Iterator[Finding]:
    if environment.lacks("torch"):
        yield _no_torch(environment)
        return
    for key, value in job.facts.items():
        implies_deepspeed = key == "zero_stage" and "distributed" not in job.facts
        package = "deepspeed" if implies_deepspeed else _NEEDED_BY.get((key, spell(value)))
        if package and environment.lacks(package) and not _framework_provides(package, job):
            assumed = key in job.assumed
            yield Finding(
                id="library-missing",
                severity="warning" if assumed else "error",
                certainty="likely" if assumed else "known",
                title=f"The job needs {package}, which is not installed",
                explanation=f"{key}={spell(value)} cannot run without it.",
                evidence=(job.cited(key),),
                fixes=(Fix(f"Install {package}", install=(package,)),),
            )


def _framework_provides(package: str, job: Job) -> bool:
    return job.facts.get("framework") == "torchtune" and package in ("peft", "bitsandbytes")


def _no_torch(environment: Environment) -> Finding:
    install = matching_torch(environment, "") if environment.gpus else None
    return Finding(
        id="torch-missing",
        severity="error",
        certainty="known",
        title=f"torch is not installed in {environment.interpreter or 'this environment'}",
        explanation="Nothing can be fine-tuned without it. If you train elsewhere, name that with --python.",
        fixes=(
            Fix("Check the environment that you train in: envdoctor --python PATH"),
            install if install and install.install else Fix("Install torch here", install=("torch",)),
        ),
    )
