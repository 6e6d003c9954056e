"""Findings about libraries that are not there at all."""

from collections.abc import Iterator

from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.job import CHOICES, OTHER, Job, spell

_NEEDED_BY = {
    **{("peft", method): "peft" for method in CHOICES["peft"] if method != "none"},
    **{("framework", name): name for name in CHOICES["framework"]},
    ("quantization", "4bit"): "bitsandbytes",
    ("quantization", "8bit"): "bitsandbytes",
    ("distributed", "deepspeed"): "deepspeed",
}


def missing_libraries(environment: Environment, job: Job) -> dict[str, str]:
    """The absent packages that the job needs, each with the fact that calls for it."""
    missing: dict[str, str] = {}
    # A fact that is known speaks before one that is assumed.
    for key in sorted(job.facts, key=job.assumed.__contains__):
        implies_deepspeed = key == "zero_stage" and "distributed" not in job.facts
        package = "deepspeed" if implies_deepspeed else _NEEDED_BY.get((key, spell(job.facts[key])))
        if package and environment.lacks(package) and not _has_substitute(package, environment, job):
            missing.setdefault(package, key)
    return missing


def library_findings(environment: Environment, job: Job) -> Iterator[Finding]:
    if environment.lacks("torch"):
        yield _no_torch(environment)
        return
    for package, key in missing_libraries(environment, job).items():
        # A list of packages leaves out a checkout that is only on the path, and says nothing of that path.
        doubtful = key in job.assumed or (package == "unsloth" and environment.interpreter is None)
        yield Finding(
            id="library-missing",
            subjects=(package,),
            severity="warning" if doubtful else "error",
            certainty="likely" if doubtful else "known",
            title=f"The job needs {package}, which is not installed",
            explanation=f"{key}={spell(job.facts[key])} cannot run without it.",
            evidence=(job.cited(key),),
            fixes=(Fix(f"Install {package}", install=(package,)),),
        )


def _has_substitute(package: str, environment: Environment, job: Job) -> bool:
    """torchtune has its own adapters and quantization, as LitGPT and NeMo among the `other` frameworks do."""
    if package in ("peft", "bitsandbytes") and job.facts.get("framework") in ("torchtune", OTHER):
        return True
    # Ports such as bitsandbytes-rocm and bitsandbytes-windows install the same module.
    return package == "bitsandbytes" and any(name.startswith("bitsandbytes-") for name in environment.packages)


def _no_torch(environment: Environment) -> Finding:
    from envdoctor.torch_builds.fixes import matching_torch  # slow to import

    install = matching_torch(environment, "") if environment.gpus else None
    return Finding(
        id="torch-missing",
        severity="error",
        certainty="known",
        title=f"torch is not installed in {environment.interpreter or 'this environment'}",
        explanation="Nothing can be fine-tuned without it. If you train elsewhere, name that with --python.",
        fixes=(
            Fix("Check the environment that you train in: envdoctor --python PATH"),
            install
            if install and install.install and not install.manual
            else Fix("Install torch here", install=("torch",)),
        ),
    )
