"""The wording that the terminal and Markdown share."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from envdoctor.hardware.gpu_findings import why_no_gpu
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.environment import Environment, Gpu
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.job import spell
from envdoctor.model.lists import grouped
from envdoctor.model.probe import ProbeResult
from envdoctor.model.report import Ignored, Report

_BACKENDS = {"cpu": "CPU", "cuda": "CUDA", "rocm": "ROCm", "xpu": "Intel XPU", "mps": "Apple MPS"}


def facts(report: Report) -> Iterator[tuple[str, str]]:
    """Labels and values, leaving out what is unknown."""
    environment = report.environment
    system = _joined(environment.platform, environment.machine, "(WSL)" * environment.wsl, separator=" ")
    libraries = [name for name in packages_with(Trait.IN_SUMMARY) if name in environment.packages]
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


def ignored_lines(ignored: Iterable[Ignored]) -> Iterator[str]:
    """The findings that were left out, a line for each option or file that ignores some."""
    for source, names in grouped((each.by, f"{each.id} ({each.severity})") for each in ignored).items():
        yield f"{', '.join(names)}, by {source}"


def ignored_sentence(ignored: Iterable[Ignored]) -> str:
    """For a verdict's line, which is all that a job's log may show. It starts with a space, or is empty."""
    return "".join(f" Ignored: {line}." for line in ignored_lines(ignored))


def verdict_line(report: Report) -> str:
    """What follows the verdict's own word: what was found, what was checked and what was not."""
    return _outcome(report) + ignored_sentence(report.ignored)


def _outcome(report: Report) -> str:
    counts = Counter(finding.severity for finding in report.findings if finding.severity != "info")
    found = ", ".join(counted(count, severity) for severity, count in counts.items())
    if counts["error"]:
        return f"{found}."
    gaps = f" {report.unchecked[0].rstrip('.')}." if report.unchecked else ""
    opening = f"no error, {found}" if counts else "nothing wrong so far" if gaps else _claim(report)
    return f"{opening}.{gaps} {_probes_run(report.probes)}; your code and data were not run."


def _claim(report: Report) -> str:
    """The most that a `ready` report shows."""
    trained = [probe for probe in report.probes if probe.status == "passed" and probe.exercised]
    if trained and all(probe.status != "failed" for probe in report.probes):
        rehearsed = any(probe.name == "job" for probe in trained)
        return "the stack can train this kind of job" if rehearsed else "the stack can train a tiny model"
    environment = report.environment
    if environment.interpreter is None and not environment.packages_complete:
        return "no known problem in the versions given, which are not all the packages"
    return "no known problem in these versions and settings"


def _probes_run(probes: Sequence[ProbeResult]) -> str:
    if not probes:
        return "No probe was run"
    passed = [probe for probe in probes if probe.status == "passed"]
    names, cached = {probe.name for probe in passed}, {probe.name for probe in passed if probe.cached}
    text = f"{counted(len(names), 'probe')} passed"
    if passed:
        text += " on the CPU" if all(probe.device == "cpu" for probe in passed) else " on the GPU"
    if cached:
        text += " (cached)" if cached == names else f" ({len(cached)} cached)"
    others = Counter(probe.status for probe in probes if probe.status != "passed")
    return text + "".join(f", {count} {status}" for status, count in others.items())


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
