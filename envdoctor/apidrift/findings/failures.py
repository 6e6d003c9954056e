"""Explains a missing name, keyword or package, or a refused version, from the record and with no rule."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from envdoctor.apidrift.findings.callers import SOME_CODE, USERS_CODE, caller, demander, library_of, on_record
from envdoctor.apidrift.findings.incompatibilities import break_finding
from envdoctor.apidrift.findings.python_errors import demands_in, steps_behind
from envdoctor.apidrift.findings.ranges import provider_of
from envdoctor.apidrift.model import SCRIPT, Break, Step, top
from envdoctor.apidrift.record.releases import history, recorded_libraries
from envdoctor.apidrift.record.spelling import accepted, meant, stack_on_record
from envdoctor.apidrift.record.stack import recorded_stack
from envdoctor.apidrift.walk.stack import version_of
from envdoctor.libraries.layout import layout
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding
from envdoctor.model.ids import API_LACKING, VERSION_REFUSED
from envdoctor.model.versions import Placement, place

_WINDOW = 2000  # characters of a message
_MOST_WEIGHED = 6


def api_failure_finding(failure: Failure, environment: Environment) -> Finding | None:
    for link in reversed(failure.chain()):
        message = " ".join(link.message[:_WINDOW].split())
        refusal = next(_refusals(message, link, environment), None)
        if found := refusal or _likeliest(_lacks(message, link, environment)):
            return _with_doubts(break_finding([found], environment, {}), found, link, environment)
    return None


def _with_doubts(finding: Finding, found: Break, link: Failure, environment: Environment) -> Finding:
    doubts = []
    moves_a_package = any(fix.install for fix in finding.fixes)
    if finding.id in API_LACKING and moves_a_package and not version_of(found.provider, environment):
        doubts.append(f"the installed version of {layout().distribution_of(found.provider)} would settle it")
    if finding.id != VERSION_REFUSED and not (link.frames or version_of(found.consumer, environment)):
        doubts.append("the whole traceback would show who asks for it")
    return replace(finding, certainty="likely", evidence=(*finding.evidence, *doubts)) if doubts else finding


def _likeliest(breaks: Iterator[Break]) -> Break | None:
    """The first that a known library is on record for, else simply the first."""
    return min(islice(breaks, _MOST_WEIGHED), key=lambda found: found.consumer == SCRIPT, default=None)


def _refusals(message: str, link: Failure, environment: Environment) -> Iterator[Break]:
    for wanted in demands_in(message):
        module = layout().module_of(wanted.name.lower().replace("pytorch", "torch"))
        installed = version_of(module, environment)
        is_package = installed or module in recorded_libraries() or "is required for a normal" in message
        if is_package and place(installed, str(wanted.specifier)) is not Placement.INSIDE:
            node = caller(link, module) or SOME_CODE
            yield Break(node, Step("refusal", link.exception), module, f"!{module}{wanted.specifier}", ())


def _lacks(message: str, link: Failure, environment: Environment) -> Iterator[Break]:
    for step in steps_behind(message):
        provider = top(step.target)
        if step.target == provider:
            if _is_a_package(step, link, environment) and not recorded_stack(environment, {}).present(provider):
                node = demander(link, step, environment) if link.frames else SOME_CODE
                yield Break(node, step, provider, provider, ())
            continue
        module, served = provider_of(step, environment)
        known = history(module)
        if known and not served and _is_misspelt(step, link, environment):
            yield Break(USERS_CODE, step, provider, f"{step.target}({step.keyword}=)", ())
        if known is None or not served:
            continue
        version = version_of(module, environment)
        positions = known.positions(version)
        if (positions and set(positions) <= set(served)) or (
            len(served) == len(known.versions) and not known.is_newer(version)
        ):
            if positions:
                return  # this release has it, so something else is wrong
            continue
        if step.seen and positions and recorded_stack(environment, {}).failure(Step("import", _owner(step))):
            continue  # this release has no such class, so the message is about another
        lacking = next((at for at in (*positions, *range(len(known.versions))) if at not in served), None)
        missing = None if lacking is None else recorded_stack(environment, {}, {module: lacking}).failure(step)
        spelled = f"{step.target}({step.keyword}=)" if step.keyword else step.target
        path = missing.path if missing and not step.keyword and step.kind == "module" else spelled
        yield Break(demander(link, step, environment), step, provider, path, ())


def _is_misspelt(step: Step, link: Failure, environment: Environment) -> bool:
    if not step.keyword or any(map(library_of, link.frames[-1:])):
        return False
    return meant(step.keyword, accepted(stack_on_record(top(step.target), environment), step.target)) is not None


def _owner(step: Step) -> str:
    return step.target if step.keyword else step.target.rpartition(".")[0]


def _is_a_package(step: Step, link: Failure, environment: Environment) -> bool:
    """Otherwise it may be a file of the user's, and a package of that name a stranger's."""
    well_known = step.target in recorded_libraries() | layout().tested | layout().distributions.keys()
    node = caller(link, step.target)
    return well_known or bool(node and top(node) in map(top, on_record(step, environment)))
