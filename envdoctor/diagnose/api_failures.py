"""Explains a missing name, keyword or package, or a refused version, from the record and with no rule."""

import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement

from envdoctor.diagnose import api_words as words
from envdoctor.diagnose.api import finding_of
from envdoctor.diagnose.api_messages import steps_behind
from envdoctor.diagnose.api_ranges import provider_of
from envdoctor.knowledge.api.catalogue import history, recorded_libraries
from envdoctor.knowledge.api.layout import STANDARD_LIBRARY, layout
from envdoctor.knowledge.api.recorded import recorded_stack, steps_like
from envdoctor.knowledge.api.stack import version_of
from envdoctor.model.api import SCRIPT, Break, Step, top
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding
from envdoctor.model.versions import Placement, place

_WINDOW = 2000
_RANGE = r"(?:[<>=!]=?\d[\w.]*,?){1,8}"
# Each gives a package and a range, or the least version.
_DEMANDS = [
    re.compile(pattern)
    for pattern in (
        rf"\b(?P<name>[\w-]+)(?P<range>{_RANGE}) is required\b",
        rf"\b(?:requires?|install(?: -U| --upgrade)?) [`'\"]?(?P<name>[\w-]+)(?P<range>{_RANGE})",
        r"incompatible version of (?P<name>[\w-]+)\. Found version \S+ but only versions? above (?P<least>\d[\d.]*\d)",
        r"\b(?P<name>[\w-]+)`? (?:version )?(?:>=|≥) ?v?(?P<least>\d[\d.]*\d)`? is (?:required|needed)",
        r"\b[Rr]equires? `?(?P<name>[\w-]+)`? (?:version )?(?:>=|≥) ?`?v?(?P<least>\d[\d.]*\d)",
    )
]
_PLUMBING = re.compile(
    r"import_utils\.py|utils/(?:deprecation|versions|_validators|_contextlib)\.py|^<frozen|importlib/"
)


def api_failure_finding(failure: Failure, environment: Environment) -> Finding | None:
    for link in reversed(failure.chain()):
        message = " ".join(link.message[:_WINDOW].split())
        for found in (*_refusals(message, link, environment), *_first(_lacks(message, link, environment))):
            finding = finding_of([found], environment, {})
            settled = words.finding_id(found) == words.VERSION_REFUSED or version_of(found.provider, environment)
            if settled or environment.lacks(layout().distribution_of(found.provider)):
                return finding
            hint = f"the installed version of {layout().distribution_of(found.provider)} would settle it"
            return replace(finding, certainty="likely", evidence=(*finding.evidence, hint))
    return None


def _first(breaks: Iterator[Break]) -> list[Break]:
    """The first that a known library is on record for, else simply the first."""
    some = [found for found, _ in zip(breaks, range(6), strict=False)]
    return sorted(some, key=lambda found: found.consumer == SCRIPT)[:1]


def _refusals(message: str, link: Failure, environment: Environment) -> Iterator[Break]:
    for match in filter(None, (pattern.search(message) for pattern in _DEMANDS)):
        with suppress(InvalidRequirement):
            groups = match.groupdict()
            wanted = Requirement(match["name"] + (groups.get("range") or f">={match['least']}").rstrip(",."))
            module = layout().module_of(wanted.name.lower().replace("pytorch", "torch"))
            installed = version_of(module, environment)
            is_package = installed or module in recorded_libraries() or "is required for a normal" in message
            if is_package and place(installed, str(wanted.specifier)) is not Placement.INSIDE:
                node = _caller(link, module) or "a library"
                yield Break(node, Step("refusal", link.exception), module, f"!{module}{wanted.specifier}", ())


def _lacks(message: str, link: Failure, environment: Environment) -> Iterator[Break]:
    for step in steps_behind(message):
        provider = top(step.target)
        if step.target == provider:
            if _is_a_package(provider, link) and not version_of(provider, environment):
                yield Break(_node(link, step, environment), step, provider, provider, ())
            continue
        module, served = provider_of(step, environment)
        known = history(module)
        if known is None or not served:
            continue
        version = version_of(module, environment)
        positions = known.positions(version)
        if (positions and set(positions) <= set(served)) or (
            len(served) == len(known.versions) and not known.is_newer(version)
        ):
            continue  # this release has it, so something else is wrong
        if step.seen and positions and recorded_stack(environment, {}).failure(Step("import", _owner(step))):
            continue  # this release has no such class, so the message is about another
        lacking = next((at for at in (*positions, *range(len(known.versions))) if at not in served), None)
        missing = None if lacking is None else recorded_stack(environment, {}, {module: lacking}).failure(step)
        spelled = f"{step.target}({step.keyword}=)" if step.keyword else step.target
        path = missing.path if missing and not step.keyword and step.kind == "module" else spelled
        yield Break(_node(link, step, environment), step, provider, path, ())


def _owner(step: Step) -> str:
    return step.target if step.keyword else step.target.rpartition(".")[0]


def _is_a_package(module: str, link: Failure) -> bool:
    """Otherwise it may be a file of the user's, and a package of that name a stranger's."""
    well_known = module in recorded_libraries() | layout().tested | layout().distributions.keys()
    by_a_library = bool(link.frames) and top(link.frames[-1].file.replace("/", ".")) in layout().followed
    return module not in STANDARD_LIBRARY and (
        well_known or (by_a_library and _on_record(Step("module", module)) != [])
    )


def _node(link: Failure, step: Step, environment: Environment) -> str:
    """Where the demand came from: by the traceback, or else by what the record says of the installed libraries."""
    if caller := _caller(link, top(step.target)):
        return caller
    nodes = [] if link.frames else _on_record(step)
    listed = [node for node in nodes if version_of(top(node), environment)]
    return next(iter(listed or nodes), f"{SCRIPT}:your code")


def _caller(link: Failure, provider: str) -> str | None:
    frames = [frame for frame in link.frames if top(frame.file.replace("/", ".")) != provider]
    for frame in [*(each for each in reversed(frames) if not _PLUMBING.search(each.file)), *frames[-1:]]:
        module = frame.file.removesuffix(".py").replace("/", ".").removesuffix(".__init__")
        if "/" in frame.file and re.fullmatch(r"\w[\w.]*", module) and top(module) not in STANDARD_LIBRARY:
            return module if frame.function.startswith("<") else f"{module}:{frame.function}"
    return None


def _on_record(step: Step) -> list[str]:
    return [node for library in sorted(layout().followed) for node, _, _ in steps_like(step, library)]
