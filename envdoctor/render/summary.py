"""The wording that the terminal and Markdown share."""

from collections import Counter
from collections.abc import Iterator

from envdoctor.diagnose.machine.gpu import why_no_gpu
from envdoctor.model.environment import Environment, Gpu
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.job import spell
from envdoctor.model.report import Report

_LIBRARIES = (
    "transformers",
    "peft",
    "accelerate",
    "bitsandbytes",
    "trl",
    "deepspeed",
    "flash-attn",
    "unsloth",
    "axolotl",
    "llamafactory",
    "torchtune",
    "mixture-of-depth",
)
_BACKENDS = {"cpu": "CPU", "cuda": "CUDA", "rocm": "ROCm", "xpu": "Intel XPU", "mps": "Apple MPS"}


def facts(report: Report) -> Iterator[tuple[str, str]]:
    """Labels and values, leaving out what is unknown."""
    environment = report.environment
    system = _joined(environment.platform, environment.machine, "(WSL)" * environment.wsl, separator=" ")
    libraries = [name for name in _LIBRARIES if name in environment.packages]
    rows = {
        "Python": _joined(environment.python, system, environment.glibc and f"glibc {environment.glibc}"),
        "Path": environment.interpreter,
        "torch": _torch(environment),
        "Libraries": _joined(*(f"{name} {installed(name, environment)}" for name in libraries)),
        "GPU": _gpus(environment),
        "Driver": _joined(environment.driver, environment.driver_cuda and f"up to CUDA {environment.driver_cuda}"),
        "Toolkit": _toolkit(environment),
        "Data": report.data_date and f"envdoctor knows releases up to {report.data_date}",
        "Modules": _joined(*environment.modules or ()),
    }
    yield from ((label, value) for label, value in rows.items() if value)
    for source in dict.fromkeys(report.job_sources.values()):
        keys = [key for key in report.job if report.job_sources[key] == source]
        settings = " ".join(f"{key}={spell(report.job[key])}" for key in keys)
        yield "Job", f"{settings} ({'assumed ' * (keys[0] in report.job_assumed)}from {source})"
    if "model" in report.job and "parameters" not in report.job and environment.gpus:
        yield "Memory", "not checked, since the model's size is unknown; give it as in --set parameters=7B"


def _joined(*parts: str | None, separator: str = ", ") -> str:
    return separator.join(filter(None, parts))


def installed(name: str, environment: Environment) -> str | None:
    """A package's version, and where it came from if not from an index."""
    version, origin = environment.packages.get(name), environment.origins.get(name)
    note = f" ({_joined(origin.kind, (origin.commit or '')[:7], separator=' ')})" if origin else ""
    return None if version is None else version + note


def _torch(environment: Environment) -> str:
    build = environment.torch_build
    version = "not installed" if environment.lacks("torch") else installed("torch", environment)
    return _joined(version, _joined(_BACKENDS[build.backend], build.version, "build", separator=" ") if build else None)


def _toolkit(environment: Environment) -> str | None:
    if environment.backend not in (None, "cuda") or environment.lacks("torch"):  # only a CUDA torch uses it
        return None
    home = environment.cuda_home
    return _joined(environment.nvcc and f"nvcc {environment.nvcc}", home and f"CUDA_HOME={home}")


def _gpu(gpu: Gpu, count: int) -> str:
    details = _joined(
        gpu.compute_capability and f"capability {gpu.compute_capability}",
        f"{gpu.memory_mib / 1024:.0f} GiB" if gpu.memory_mib else None,
    )
    return f"{count} x " * (count > 1) + gpu.name + (f" ({details})" if details else "")


def _gpus(environment: Environment) -> str | None:
    if environment.gpus:
        hidden = f"{environment.gpus_hidden} hidden by CUDA_VISIBLE_DEVICES" if environment.gpus_hidden else None
        return _joined(*(_gpu(gpu, count) for gpu, count in Counter(environment.gpus).items()), hidden)
    if environment.gpus == ():
        return f"none: {why_no_gpu(environment)}".removesuffix(": none is visible")
    return f"unknown: {why_no_gpu(environment)}" if environment.nvml_problem else None


def not_exercised(report: Report) -> Iterator[str]:
    """The job facts that the rehearsal left out, a line for each reason."""
    by_reason: dict[str, list[str]] = {}
    for probe in report.probes:
        for key, reason in probe.not_exercised.items():
            by_reason.setdefault(reason, []).append(f"{key}={spell(report.job[key])}")
    yield from (f"not exercised: {' '.join(settings)} ({reason})" for reason, settings in by_reason.items())


def evidence(finding: Finding) -> list[str]:
    """Without an error message that another line gives again with its place, as merged findings do."""
    return [seen for seen in finding.evidence if not any(other.endswith(f": {seen}") for other in finding.evidence)]


def fix_line(fix: Fix) -> str:
    settings = " ".join(f"{key}={spell(value)}" for key, value in fix.set.items())
    return f"{fix.summary} ({settings})" if settings else fix.summary


def verdict_line(report: Report) -> str:
    """What follows the verdict's own word."""
    counts = Counter(finding.severity for finding in report.findings if finding.severity != "info")
    if counts:
        found = ", ".join(f"{count} {severity}{'s' * (count > 1)}" for severity, count in counts.items())
        return f"{found}." if counts["error"] else f"no error, {found}."
    if report.unchecked:
        return f"nothing wrong so far. {report.unchecked[0]}."
    passed = [probe for probe in report.probes if probe.status == "passed"]
    if not report.probes and report.environment.packages.keys().isdisjoint(("torch", *_LIBRARIES)):
        return "no known problem in these facts, but they name no training library."
    if not report.probes:
        return "no known problem in these facts. No probe was run."
    where = "the CPU" if all(probe.device == "cpu" for probe in passed) else "the GPU"
    names = {probe.name for probe in passed}
    others = Counter(probe.status for probe in report.probes if probe.status != "passed")
    rest = "".join(f", {count} {status}{' (ignored)' * (status == 'failed')}" for status, count in others.items())
    cached = {probe.name for probe in passed if probe.cached}
    reused = " (cached)" if cached == names else f" ({len(cached)} cached)"
    return f"{len(names)} probe{'s' * (len(names) != 1)} passed on {where}{reused * bool(cached)}{rest}."
