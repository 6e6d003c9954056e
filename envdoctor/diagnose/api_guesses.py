"""A missing name or keyword of which the record knows nothing. The traceback still shows who is at odds."""

from envdoctor.diagnose import api_words as words
from envdoctor.diagnose.api_callers import caller, library_of
from envdoctor.diagnose.api_messages import steps_behind
from envdoctor.knowledge.api.catalogue import history
from envdoctor.knowledge.api.layout import STANDARD_LIBRARY, layout
from envdoctor.knowledge.api.recorded import serving
from envdoctor.knowledge.api.stack import version_of
from envdoctor.model.api import Break, Step, top
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding, Fix


def api_guess(failure: Failure, environment: Environment) -> Finding | None:
    link = failure.root
    step = next(steps_behind(link.message), None)
    if step is None or step.seen or step.target == (provider := top(step.target)) or provider in STANDARD_LIBRARY:
        return None
    known, served = history(provider), serving(step, provider, environment)
    innermost = next((frame for frame in reversed(link.frames) if not frame.file.startswith("<frozen")), None)
    if innermost and library_of(innermost) == provider and innermost.function == "<module>":
        return (
            _at_odds_with_itself(step, environment)
            if step.kind == "import" and "circular" not in link.message
            else None
        )
    if known and len(served) > 0 and known.names(step.target.rpartition(".")[0]).recorded:
        return None  # the record has had its say
    if node := caller(link, provider):
        found = Break(node, step, provider, step.target, ())
        return Finding(
            id=words.NAME_MISSING,
            severity="error",
            certainty="likely",
            title=words.title(found, None, environment),
            explanation="The two were made for other releases of each other. envdoctor has no record of which fit.",
            evidence=(f"at {words.place_of(found)}",),
            fixes=(_upgrade(found.consumer, environment), _upgrade(provider, environment)),
        )
    return None


def _upgrade(module: str, environment: Environment) -> Fix:
    name, version = layout().distribution_of(module), version_of(module, environment)
    is_vouched_for = version or history(module)  # a module's name need not be its package's
    return Fix(f"Try a newer {name}", install=(name + words.beyond(">", version),) * bool(is_vouched_for))


def _at_odds_with_itself(step: Step, environment: Environment) -> Finding | None:
    module = top(step.target)
    name, version = layout().distribution_of(module), version_of(module, environment)
    if not (version or history(module)):
        return None
    return Finding(
        id=words.NAME_MISSING,
        severity="error",
        certainty="likely",
        title=f"{words.named(module, environment)} cannot import its own {step.target.rpartition('.')[2]}",
        explanation="Two releases are mixed: it was upgraded under a running Python, or an install was cut short.",
        fixes=(
            Fix("Restart the notebook's kernel or runtime after installing"),
            Fix(f"Reinstall {name}", install=(name + words.beyond("==", version),), reinstall=True),
        ),
    )
