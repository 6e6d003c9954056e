"""Rewrites a fix that changes packages, so that its command leaves the rest of the environment working."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.advice.upgrade_steps import smallest_steps
from envdoctor.frameworks import PUBLIC_FRAMEWORKS
from envdoctor.libraries.table import LIBRARIES
from envdoctor.libraries.usage import asked_for
from envdoctor.model.environment import Dependency, Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.installs import SHARED_WHEEL
from envdoctor.model.job import Job
from envdoctor.model.rule import Rules
from envdoctor.model.source import Source
from envdoctor.model.versions import Placement, bound_at, numbers, parse_range, parse_version, place
from envdoctor.rulebook.findings import rule_findings
from envdoctor.torch_builds.choice import TORCH_INDEX, UnsafeFix, cuda_generation, installed_torch
from envdoctor.torch_builds.extensions import BUILT_ON_INSTALL
from envdoctor.torch_builds.fixes import COMPANIONS, requirements_of, with_torch_build

_LET_FIX_PLAN = "`envdoctor fix` can plan both changes"
# Installing one of these never brings a torch. Any other package may.
_TORCH_FREE = re.compile(
    r"transformers|datasets|huggingface-hub|tokenizers|safetensors|sentencepiece|tiktoken|protobuf|numpy|scipy|pandas"
    r"|pyarrow|fsspec|multiprocess|pydantic|jinja2|sympy|mpmath|pyyaml|wandb|tensorboard|mlflow|hf-(transfer|xet)"
    r"|setuptools|pip|wheel|packaging|psutil|ninja|cmake|cython|mpi4py|opencv-.*|nvidia-.*|triton(-windows)?"
)
# Nor do these bring NumPy 2.
_NUMPY_FREE = re.compile(
    r"transformers|peft|accelerate|huggingface-hub|tokenizers|safetensors|sentencepiece|tiktoken|protobuf|numpy|fsspec"
    r"|torch.*|triton|nvidia-(?!cutlass).*|setuptools|pip|wheel|packaging|psutil|ninja|cmake|jinja2|pyyaml|pydantic"
)
_MAY_BRING_TRANSFORMERS = (
    *(package for framework in PUBLIC_FRAMEWORKS if framework.uses_trainer for package in framework.packages),
    *("optimum", "gptqmodel", "autoawq"),
)
# A forced reinstall of torch would bring the newest of each, past the caps of datasets and others.
_UNDER_TORCH = (
    "filelock", "fsspec", "jinja2", "markupsafe", "mpmath", "networkx", "setuptools", "sympy", "typing-extensions",
)  # fmt: skip
_UNDER_COMPANIONS = ("numpy", "pillow")
_BOUNDED_BY_TORCH = ("sympy", "typing-extensions", "setuptools")
# Compiled against one series of torch, and not built by a plain install.
_PREBUILT = re.compile(r"vllm|apex|flash-attn-3|transformer-engine(-torch)?|auto-gptq|autoawq-kernels|torchtext")
_TRANSFORMERS_CEILING = re.compile(r"transformers<([1-9]\d*(?:\.\d+)*)")
_NEWEST = "9999"


def safe_install(
    fix: Fix,
    environment: Environment,
    job: Job,
    dependencies: Sequence[Dependency],
    transformers_limit: Callable[[str], str | None],
) -> Fix:
    """Raises UnsafeFix where no command is safe. `transformers_limit` gives `first_transformers_to_refuse`."""
    _check_removals(fix, environment, job, dependencies)
    if not fix.install:
        return fix
    _check_origins(fix, environment)
    wanted = requirements_of(fix)
    (name, requirement), *others = wanted.items()
    if not (others or fix.reinstall or requirement.specifier) and name in environment.packages:
        fix = replace(fix, upgrade=name not in fix.remove)  # it would do nothing otherwise
    fix = _with_installed_releases(with_torch_build(fix, environment), environment)
    wanted = requirements_of(replace(fix, install=tuple(smallest_steps(fix, environment))))
    if "vllm" in wanted and not _stays_as_it_is("vllm", fix, environment):
        raise UnsafeFix(f"Each release of vLLM brings its own torch; {_LET_FIX_PLAN}")
    if "torch" in wanted and not _stays_as_it_is("torch", fix, environment):
        _check_origins(fix, environment)  # a companion may have brought torch in
        _check_older_torch(wanted, environment, transformers_limit)
        fix = _with_rebuilds(fix, environment)
    held = [
        *_held(fix, wanted, environment),
        *_declared_ceilings(fix, wanted, environment, dependencies),
        *_transformers_ceiling(wanted, environment, transformers_limit),
    ]
    if fix.upgrade:  # pip's --upgrade would take each of these as far as its ceiling
        named = {text: Requirement(text).name for text in held}
        held = [text if name in wanted else _pin(name, environment) for text, name in named.items()]
    return replace(fix, keep=tuple(dict.fromkeys((*fix.keep, *held))))


def in_any_order(findings: Sequence[Finding]) -> list[Finding]:
    """Keeps one finding's command from undoing another's.

    A pin of today's release would bring it back after another fix has moved it. The bare name stands for whichever
    release is installed when the command runs.
    """
    moved = [each.fixes[0].packages_installed if each.fixes else set() for each in findings]

    def unpinned(texts: Sequence[str], names: set[str]) -> tuple[str, ...]:
        return tuple(name if (name := text.partition("==")[0]) in names else text for text in texts)

    adjusted = []
    for index, finding in enumerate(findings):
        names = {name for other, each in enumerate(moved) if other != index for name in each}
        fixes = (
            replace(fix, keep=unpinned(fix.keep, names & {"torch"}), rebuild=unpinned(fix.rebuild, names))
            for fix in finding.fixes
        )
        adjusted.append(replace(finding, fixes=tuple(fixes)))
    return adjusted


def _check_older_torch(
    wanted: Mapping[str, Requirement], environment: Environment, limit: Callable[[str], str | None]
) -> None:
    """Neither transformers nor torch declares these limits, so no installer would heed them."""
    packages, torch = environment.packages, str(wanted["torch"].specifier).removeprefix("==").partition("+")[0]
    if parse_version(torch) is None or numbers(torch)[:2] >= numbers(packages.get("torch", ""))[:2]:
        return
    ceiling = None if "transformers" in wanted else limit(torch)
    if ceiling and place(packages.get("transformers"), f">={ceiling}") is Placement.INSIDE:
        raise UnsafeFix(f"Your transformers needs a newer torch than {torch}; {_LET_FIX_PLAN}")
    if "numpy" not in wanted and numbers(torch)[:2] < (2, 3) and numbers(packages.get("numpy", "")) >= (2,):
        raise UnsafeFix(f"torch {torch} is built for NumPy 1, and you have NumPy 2; {_LET_FIX_PLAN}")


def _check_removals(fix: Fix, environment: Environment, job: Job, dependencies: Sequence[Dependency]) -> None:
    changed_job = Job.stated_by(Source("other", "the fix"), fix.set).over(job)
    for name in map(canonicalize_name, fix.remove):
        if name in fix.packages_installed:
            continue
        if asked_for(name, changed_job):
            raise UnsafeFix(f"This job needs {name}")
        users = [
            library.name for library in LIBRARIES if name in library.requires and library.name in environment.packages
        ]
        users += [each.package for each in dependencies if each.needs == name]
        is_torchs = name == "triton" or name.startswith("nvidia-")
        # The files of one of NVIDIA's twin wheels come back when the other is reinstalled.
        twin = SHARED_WHEEL.fullmatch(name)
        if twin and fix.reinstall and any(each.startswith(f"nvidia-{twin[1]}-") for each in fix.packages_installed):
            is_torchs = numbers(name) == (cuda_generation(environment),)
        if is_torchs and environment.backend != "cpu" and not environment.lacks("torch"):
            users.append("torch")
        if name == "torch":
            users.append("every fine-tune")
        if users := [each for each in dict.fromkeys(users) if each not in fix.remove]:
            raise UnsafeFix(f"{' and '.join(users)} may stop working without {name}")


def _check_origins(fix: Fix, environment: Environment) -> None:
    """An index's wheel must not take the place of a torch that came from elsewhere, or of a user's checkout."""
    wanted = requirements_of(fix)
    for name in wanted:
        origin = environment.origins.get(name)
        if origin and origin.kind in ("git", "editable") and (fix.reinstall or name == "torch"):
            raise UnsafeFix(f"Your {name} is installed from its source, so do it from there")
    site_index = fix.index_url and not fix.index_url.startswith(TORCH_INDEX)
    if site_index or wanted.keys().isdisjoint(("torch", "torchvision", "torchaudio", "xformers")):
        return
    origin, version = environment.origins.get("torch"), parse_version(environment.packages.get("torch"))
    if origin and origin.kind == "conda":
        raise UnsafeFix(
            "Your torch came from conda, so do it with conda or in a new environment: pip would mix the two"
        )
    if version and installed_torch(environment) is None:
        is_nightly = version.is_devrelease and re.fullmatch(r"cpu|cu\d+", version.local or "")
        if not (is_nightly and "torch" in wanted and (wanted["torch"].specifier or fix.index_url)):
            raise UnsafeFix(f"Your torch {version} is a special build: take the change from its maker, as a new image")


def _stays_as_it_is(name: str, fix: Fix, environment: Environment) -> bool:
    """Does the fix leave the package at the release and build that it has?"""
    bounds = str(requirements_of(fix)[name].specifier)
    if environment.lacks(name) or (fix.upgrade and not bounds):
        return False
    if name == "torch" and (torch := installed_torch(environment)) and "+" in bounds:
        return bounds == f"=={torch.release}+{torch.tag}"
    version = environment.packages.get(name)
    return not bounds or place(version, bounds.partition("+")[0]) in (Placement.INSIDE, Placement.AT_BOUND)


def _with_installed_releases(fix: Fix, environment: Environment) -> Fix:
    """A reinstall is of the release that is there: without a pin it would bring the newest."""
    if not fix.reinstall:
        return fix
    install = []
    for text in fix.install:
        requirement = Requirement(text)
        name, bounds = canonicalize_name(requirement.name), str(requirement.specifier)
        version = environment.packages.get(name)
        if name not in ("torch", *COMPANIONS) and "==" not in bounds and place(version, bounds) is Placement.INSIDE:
            extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
            text = _pin(name, environment).replace(name, name + extras, 1)
        install.append(text)
    return replace(fix, install=tuple(install))


def _pin(name: str, environment: Environment) -> str:
    """The installed release as a requirement, which any build of it meets; the bare name if that is unknown."""
    text = environment.packages.get(name, "")
    version = parse_version(text.replace(".*", ""))
    if version is None:
        return name
    # People write "torch 2.1" for any of its releases.
    is_series = "*" in text or (len(version.release) < 3 and not environment.packages_complete)
    return f"{name}=={version.base_version}.*" if is_series else f"{name}=={version.public}"


def _with_rebuilds(fix: Fix, environment: Environment) -> Fix:
    rebuild = tuple(_to_rebuild(fix, environment))
    if not rebuild or fix.rebuild:
        return fix
    names = " and ".join(Requirement(text).name for text in rebuild)
    if environment.toolchain and not environment.nvcc:
        raise UnsafeFix(f"{names} would have to be installed again for the new torch, which needs nvcc")
    return replace(fix, summary=f"{fix.summary}, then build {names} for the new torch", rebuild=rebuild)


def _to_rebuild(fix: Fix, environment: Environment) -> Iterator[str]:
    """The compiled packages that must follow torch. Raises UnsafeFix for one that no command can rebuild."""
    bounds = str(requirements_of(fix)["torch"].specifier)
    other_series = numbers(bounds)[:2] != numbers(environment.packages.get("torch", ""))[:2]
    tag = re.search(r"\+cu(\d+)\d$", bounds)
    if not other_series and (tag is None or int(tag[1]) == cuda_generation(environment)):
        return
    broken = {fault.package for fault in environment.binary_faults or ()}
    for name in sorted(environment.packages.keys() - fix.packages_changed):
        origin = environment.origins.get(name)
        is_buildable = name in BUILT_ON_INSTALL and (origin is None or origin.kind == "url")
        if is_buildable:
            yield _pin(name, environment)
        elif other_series and name not in broken and (name in BUILT_ON_INSTALL or _PREBUILT.fullmatch(name)):
            raise UnsafeFix(f"{name} is compiled for the present torch, and would have to be replaced as well")


def _held(fix: Fix, wanted: Mapping[str, Requirement], environment: Environment) -> Iterator[str]:
    """What the installer would otherwise move on its way."""
    if "torch" in wanted and fix.reinstall:
        with_others = len(wanted) > 1 or any(text.startswith(COMPANIONS) for text in fix.keep)
        names = _UNDER_TORCH + _UNDER_COMPANIONS if with_others else _UNDER_TORCH
        free = {each.needs for each in environment.unmet_requirements if each.package == "torch"} | wanted.keys()
        if not _stays_as_it_is("torch", fix, environment):
            free |= set(_BOUNDED_BY_TORCH)
        yield from (_pin(name, environment) for name in names if name not in free and not environment.lacks(name))
        return
    may_bring_torch = not all(map(_TORCH_FREE.fullmatch, wanted))
    if may_bring_torch and "torch" not in wanted and not environment.lacks("torch"):
        pin = _pin("torch", environment)
        yield "torch" if "*" in pin else pin  # a series would let another patch release, of another build, come in
    has_numpy_1 = numbers(environment.packages.get("numpy", ""))[:1] == (1,)
    if has_numpy_1 and "numpy" not in wanted and not all(map(_NUMPY_FREE.fullmatch, wanted)):
        yield "numpy<2"


def _declared_ceilings(
    fix: Fix, wanted: Mapping[str, Requirement], environment: Environment, dependencies: Sequence[Dependency]
) -> Iterator[str]:
    """An installer heeds only the packages that it is given. Raises UnsafeFix where another allows no such release."""
    changed = fix.packages_changed
    for each in dependencies:
        if each.needs not in wanted or each.package in changed or not each.in_training_stack:
            continue
        if each.package == "torch" and (each.needs == "triton" or each.needs.startswith("nvidia-")):
            continue  # a later release of one of these is a usual cure, and with_torch_build has weighed it
        bounds = str(wanted[each.needs].specifier).partition("+")[0]
        if fix.upgrade and not bounds:
            bounds = bound_at(">", environment.packages.get(each.needs))
        if not _overlap(bounds, each.specifier):
            raise UnsafeFix(f"{each.package} requires {each.needs}{each.specifier}; {_LET_FIX_PLAN}")
        ceilings = [str(clause) for clause in parse_range(each.specifier) if clause.operator in ("<", "<=")]
        if "==" not in bounds:
            yield from (each.needs + ceiling for ceiling in ceilings if _overlap(bounds, f">={ceiling.lstrip('<=')}"))


def _overlap(one: str, other: str) -> bool:
    """Is some version within both ranges? If so, one lies at a bound, just above one, or below them all."""
    both = parse_range(one) & parse_range(other)
    bounds = [clause.version.removesuffix(".*") for clause in both]
    above = [f"{version.base_version}.0.0.1" for version in map(parse_version, bounds) if version]
    return any(both.contains(each, prereleases=True) for each in ("0", *bounds, *above) if parse_version(each))


def _transformers_ceiling(
    wanted: Mapping[str, Requirement], environment: Environment, limit: Callable[[str], str | None]
) -> Iterator[str]:
    """transformers gives up old releases of torch without declaring it, so only the rules know how far it may go."""
    torch, version = environment.packages.get("torch"), environment.packages.get("transformers")
    if not torch or "torch" in wanted or set(wanted).isdisjoint(_MAY_BRING_TRANSFORMERS):
        return
    bounds = wanted["transformers"].specifier if "transformers" in wanted else None
    ceiling = limit(torch)
    if ceiling is None or place(version, f">={ceiling}") is Placement.INSIDE:
        return
    if not _overlap(str(bounds or ""), f"<{ceiling}"):
        raise UnsafeFix(f"From {ceiling} transformers needs a newer torch than yours; {_LET_FIX_PLAN}")
    if _overlap(str(bounds or ""), f">={ceiling}"):
        yield f"transformers<{ceiling}"


def first_transformers_to_refuse(torch: str, rules: Rules) -> str | None:
    """From the newest release down, by the fixes of the errors that the two libraries alone raise."""
    lowest, release = None, _NEWEST
    while True:
        findings = rule_findings(rules, Environment(packages={"torch": torch, "transformers": release}), Job())
        ways = [way for each in findings if each.severity == "error" for way in each.fixes]
        ceilings = [found[1] for way in ways if (found := _TRANSFORMERS_CEILING.fullmatch(" ".join(way.install)))]
        ceilings = [each for each in ceilings if numbers(each) <= numbers(release)]
        if not ceilings:
            return lowest
        lowest = min(ceilings, key=numbers)
        major, minor, *_ = *numbers(lowest), 0
        release = f"{major}.{minor - 1}.{_NEWEST}" if minor else f"{major - 1}.{_NEWEST}"
