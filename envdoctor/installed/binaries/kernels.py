"""Kernels that are chosen or compiled as the job runs: bitsandbytes, Triton and DeepSpeed."""

from collections.abc import Iterator

from envdoctor.installed.binaries.fixes import named
from envdoctor.libraries.usage import asked_for, severity_if_unused, why_loaded
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.ids import BITSANDBYTES_LIBRARY_MISSING
from envdoctor.model.job import Job
from envdoctor.model.versions import numbers

# A release of bitsandbytes whose wheel has a library for each CUDA version that older ones lack.
_BITSANDBYTES_FOR = {
    "12.3": "0.42.0", "12.4": "0.43.1", "12.5": "0.43.3", "12.6": "0.45.0", "12.8": "0.45.5", "12.9": "0.46.1",
    "13.0": "0.48.1",
}  # fmt: skip
_TAKES_NEAREST = (0, 50)  # from here on any library of the same major release will do


def kernel_findings(environment: Environment, job: Job) -> Iterator[Finding]:
    cuda = environment.torch_build.version if environment.torch_build and environment.backend == "cuda" else None
    yield from _toolchain(environment, job)
    if cuda:
        yield from _bitsandbytes(environment, job, cuda)
        yield from _nvcc(environment, job, cuda)


def _bitsandbytes(environment: Environment, job: Job, cuda: str) -> Iterator[Finding]:
    shipped, release = environment.bitsandbytes_cuda, numbers(environment.packages.get("bitsandbytes", ""))
    override = (environment.variables or {}).get("BNB_CUDA_VERSION")
    if shipped is None or (override and override in (each.replace(".", "") for each in shipped)):
        return
    nearest = release >= _TAKES_NEAREST and any(numbers(each)[:1] == numbers(cuda)[:1] for each in shipped)
    suits_torch = cuda in shipped or nearest
    if suits_torch and not override:
        return
    reason = asked_for("bitsandbytes", job)
    if release < (0, 43) and environment.gpus:  # these raise as they are imported
        reason = why_loaded("bitsandbytes", environment, job)
    floor = _BITSANDBYTES_FOR.get(cuda, "0.50.0")
    fixes = []
    if override:
        fixes.append(Fix("Unset BNB_CUDA_VERSION, so that bitsandbytes follows torch", env={"BNB_CUDA_VERSION": None}))
    if not suits_torch and release < numbers(floor):
        fixes.append(Fix(f"Upgrade bitsandbytes for CUDA {cuda}", install=(f"bitsandbytes>={floor}",)))
    if not suits_torch:
        fixes.append(Fix(f"Build bitsandbytes from source for CUDA {cuda}, or use a torch for a CUDA that it has"))
    yield Finding(
        id=BITSANDBYTES_LIBRARY_MISSING,
        subjects=(named("bitsandbytes", environment), override or cuda),
        severity="error" if reason else severity_if_unused(environment, job),
        certainty="known",
        title=f"{named('bitsandbytes', environment)} has no library for "
        + (f"BNB_CUDA_VERSION={override}" if override else f"CUDA {cuda}"),
        explanation="It loads the library for torch's CUDA version. Without one, quantization fails on a GPU.",
        evidence=(f"it has libraries for CUDA {', '.join(shipped) or 'of no version'}", *filter(None, [reason])),
        fixes=tuple(fixes),
    )


def _toolchain(environment: Environment, job: Job) -> Iterator[Finding]:
    tools, facts = environment.toolchain, job.without_assumptions().facts
    if tools is None:
        return
    if facts.get("compile") is True:
        user, reason, cxx = "torch.compile", job.cited("compile"), environment.backend == "cpu"
    elif asked := asked_for("triton", job):
        user, reason, cxx = "Triton", asked, False
    elif asked := _deepspeed_compiles(job):
        user, reason, cxx = "DeepSpeed", asked, True
    else:
        return
    lacking = {}
    if not (tools.cxx if cxx else tools.c):
        compiler, variable = ("g++", "CXX") if cxx else ("gcc", "CC")
        lacking[f"a {'C++' if cxx else 'C'} compiler"] = f"{compiler} (or name one in {variable})"
    if not tools.python_headers:
        lacking["Python.h"] = f"python{'.'.join((environment.python or '3').split('.')[:2])}-dev"
    if lacking:
        without = (Fix("Train without torch.compile", set={"compile": False}),) if user == "torch.compile" else ()
        yield Finding(
            id="compiler-missing",
            subjects=(user, *lacking),
            # DeepSpeed's operators may have been built beforehand.
            severity="warning" if user == "DeepSpeed" or _is_login_node(environment) else "error",
            certainty="known",
            title=f"{user} needs {' and '.join(lacking)}, which this machine lacks",
            explanation="It compiles a small extension module the first time that a kernel runs.",
            evidence=(reason,),
            fixes=(Fix(f"Install {' and '.join(lacking.values())}"), *without),
        )


def _is_login_node(environment: Environment) -> bool:
    """A CUDA torch with no GPU in sight: the job will run on another machine, which has its own compilers."""
    return environment.backend == "cuda" and environment.gpus == ()


def _deepspeed_compiles(job: Job) -> str | None:
    """An optimizer on the CPU is the one operator that a job's facts are sure to need."""
    reason = asked_for("deepspeed", job)
    offloads = job.private_facts.get("offload_optimizer", job.without_assumptions().facts.get("offload"))
    return f"{reason}, and offloads its optimizer" if reason and offloads is True else None


def _nvcc(environment: Environment, job: Job, cuda: str) -> Iterator[Finding]:
    reason, nvcc = asked_for("deepspeed", job), environment.nvcc
    skipped = (environment.variables or {}).get("DS_SKIP_CUDA_CHECK") == "1"
    if not reason or "deepspeed" not in environment.packages or (nvcc is None and environment.toolchain is None):
        return
    if nvcc and (skipped or numbers(nvcc)[:1] == numbers(cuda)[:1]):
        return
    compiles = _deepspeed_compiles(job)
    # PyPI's release compiles its operators on first use. Another build may have come with them.
    from_pypi = "deepspeed" not in environment.origins and "+" not in environment.packages["deepspeed"]
    yield Finding(
        id="nvcc-mismatch" if nvcc else "nvcc-missing",
        subjects=(cuda, nvcc or ""),
        severity="error" if compiles and nvcc and from_pypi and not _is_login_node(environment) else "warning",
        certainty="likely",
        title=f"DeepSpeed needs the nvcc of CUDA {cuda}, and finds {nvcc or 'none'}",
        explanation="It compiles its optimizers when they are first used, and refuses another major release of CUDA.",
        evidence=(compiles or reason, f"torch is built for CUDA {cuda}"),
        fixes=(Fix(f"Install or load the CUDA {cuda} toolkit, and point CUDA_HOME at it"),),
    )
