"""Findings about libraries that the job needs and that are not installed."""

from collections.abc import Iterator

from envdoctor.facts import needed_packages
from envdoctor.frameworks import framework_of
from envdoctor.frameworks.shared.framework import ADAPTER_PACKAGES
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.job import Job, spell


def missing_libraries(environment: Environment, job: Job) -> dict[str, str]:
    """Returns the absent packages that the job needs, each with the key of the job fact that needs it."""
    missing: dict[str, str] = {}
    required = [(key, need.package) for key, need in needed_packages(job.facts) if need.required]
    if "zero_stage" in job.facts and "distributed" not in job.facts:
        required.append(("zero_stage", "deepspeed"))
    # A known fact is better evidence than an assumed one, so it goes first.
    for key, package in sorted(required, key=lambda pair: pair[0] in job.assumed):
        if environment.lacks(package) and not _has_substitute(package, environment, job):
            missing.setdefault(package, key)
    return missing


def missing_library_findings(environment: Environment, job: Job) -> Iterator[Finding]:
    if environment.lacks("torch"):
        yield _torch_missing_finding(environment)
        return
    for package, key in missing_libraries(environment, job).items():
        # A pasted list of packages does not show a checkout that is only on the import path.
        may_be_checkout = key == "framework" and framework_of(job.facts).run_from_source == "sometimes"
        is_doubtful = key in job.assumed or (may_be_checkout and environment.interpreter is None)
        yield Finding(
            id="library-missing",
            subjects=(package,),
            severity="warning" if is_doubtful else "error",
            certainty="likely" if is_doubtful else "known",
            title=f"The job needs {package}, which is not installed",
            explanation=f"A job with {key}={spell(job.facts[key])} cannot run without {package}.",
            evidence=(job.cited(key),),
            fixes=(Fix(f"Install {package}", install=(package,)),),
        )


def _has_substitute(package: str, environment: Environment, job: Job) -> bool:
    """Whether the job may do without the package, since its framework or another package does the same."""
    if package in ADAPTER_PACKAGES and framework_of(job.facts).own_adapters is None:
        return True
    # Ports such as bitsandbytes-rocm and bitsandbytes-windows install the same module.
    return package == "bitsandbytes" and any(name.startswith("bitsandbytes-") for name in environment.packages)


def _torch_missing_finding(environment: Environment) -> Finding:
    from envdoctor.torch_builds.fixes import matching_torch  # slow to import

    install = matching_torch(environment, "") if environment.gpus else None
    if install is None or not install.install or install.manual:
        install = Fix("Install torch here", install=("torch",))
    return Finding(
        id="torch-missing",
        severity="error",
        certainty="known",
        title=f"torch is not installed in {environment.interpreter or 'this environment'}",
        explanation="Fine-tuning needs torch. If you train in another environment, name it with --python.",
        fixes=(Fix("Check the environment that you train in: envdoctor --python PATH"), install),
    )
