"""A missing name or keyword of which the record knows nothing. The traceback still shows who is at odds."""

from collections.abc import Collection
from functools import partial

from envdoctor.apidrift.findings import messages as words
from envdoctor.apidrift.findings.callers import caller, library_of
from envdoctor.apidrift.findings.python_errors import steps_behind
from envdoctor.apidrift.model import Break, Step, top
from envdoctor.apidrift.record.releases import history
from envdoctor.apidrift.record.stack import serving
from envdoctor.apidrift.walk.stack import version_of
from envdoctor.libraries.layout import STANDARD_LIBRARY, layout
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.ids import NAME_MISSING
from envdoctor.model.versions import bound_at

_guess = partial(Finding, id=NAME_MISSING, severity="error", certainty="likely")


def api_guess(failure: Failure, environment: Environment) -> Finding | None:
    link = failure.root
    step = next(steps_behind(link.message), None)
    if step is None or step.seen or step.target == (provider := top(step.target)) or provider in STANDARD_LIBRARY:
        return None
    known, served = history(provider), serving(step, provider, environment)
    innermost = next((frame for frame in reversed(link.frames) if not frame.file.startswith("<frozen")), None)
    if innermost and library_of(innermost) == provider and innermost.function == "<module>":
        is_own_import = step.kind == "import" and "circular" not in link.message
        return _at_odds_with_itself(step, environment) if is_own_import else None
    if known and _should_be_there(step, link, served, environment):
        return _at_odds_with_itself(step, environment)
    if known and served and known.names(step.target.rpartition(".")[0]).recorded:
        return None  # the record has had its say
    if node := caller(link, provider):
        found = Break(node, step, provider, step.target, ())
        return _guess(
            subjects=words.subjects(found, None, environment),
            title=words.title(found, None, environment),
            explanation="The two were made for other releases of each other. envdoctor has no record of which fit.",
            evidence=(f"at {words.place_of(found)}",),
            fixes=(_upgrade(found.consumer, environment), _upgrade(provider, environment)),
        )
    if not (known or link.frames) and step.kind != "attribute" and version_of(provider, environment):
        return _asked_by_somebody(step, environment)
    return None


def _should_be_there(step: Step, link: Failure, served: Collection[int], environment: Environment) -> bool:
    """Is it a module that the installed release has, or every release if that is unknown?"""
    known, version = history(top(step.target)), version_of(top(step.target), environment)
    if known is None or step.kind != "module" or "is not a package" in link.message:
        return False
    positions = known.positions(version) if version else range(len(known.versions))
    return bool(positions) and set(positions) <= set(served)


def _asked_by_somebody(step: Step, environment: Environment) -> Finding:
    module = top(step.target)
    name, version = layout().distribution_of(module), version_of(module, environment)
    older = Fix(f"Try an older {name}", install=(name + bound_at("<", version),))
    return _guess(
        subjects=(words.named(module, environment), step.target),
        title=f"{words.named(module, environment)} has no {step.target}",
        explanation="The calling code was made for another release of it. envdoctor has no record of which.",
        evidence=("the whole traceback would show who asks for it",),
        fixes=(_upgrade(module, environment), older),
    )


def _upgrade(module: str, environment: Environment) -> Fix:
    name, version = layout().distribution_of(module), version_of(module, environment)
    is_vouched_for = version or history(module)  # a module's name need not be its package's
    return Fix(f"Try a newer {name}", install=(name + bound_at(">", version),) * bool(is_vouched_for), upgrade=True)


def _at_odds_with_itself(step: Step, environment: Environment) -> Finding | None:
    module = top(step.target)
    name, version = layout().distribution_of(module), version_of(module, environment)
    if not (version or history(module)):
        return None
    return _guess(
        subjects=(words.named(module, environment), step.target),
        title=f"{words.named(module, environment)} cannot import its own {step.target.rpartition('.')[2]}",
        explanation="Two releases are mixed: it was upgraded under a running Python, or an install was cut short.",
        fixes=(
            Fix("Restart the notebook's kernel or runtime after installing"),
            Fix(f"Reinstall {name}", install=(name + bound_at("==", version),), reinstall=True),
        ),
    )
