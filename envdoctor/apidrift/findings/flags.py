"""Several flags that a script's parser refuses at once. Mending one of them would only bring the error back."""

import re

from envdoctor.apidrift.findings.edits import keyword_advice
from envdoctor.apidrift.findings.ranges import Span, installed_position, nearest_span, provider_of
from envdoctor.apidrift.model import Step
from envdoctor.apidrift.record.releases import history
from envdoctor.apidrift.walk.stack import version_of
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.ids import KEYWORD_UNKNOWN

_REFUSED = re.compile(r"Some (specified arguments|keys) are not used by the HfArgumentParser: \[([^\]]{1,4000})")
_FLAG, _KEY = re.compile(r"--([a-z][\w-]{0,80})"), re.compile(r"(\w{1,80})")
_MOST_FLAGS = 20


def refused_flags_finding(failure: Failure, environment: Environment) -> Finding | None:
    """None unless the release of transformers accounts for one of them."""
    match = _REFUSED.search(failure.root.message)
    spelled = (_KEY if match[1] == "keys" else _FLAG).findall(match[2]) if match else []
    names = list(dict.fromkeys(name.replace("-", "_") for name in spelled))[:_MOST_FLAGS]
    if len(names) < 2 or (known := history("transformers")) is None:
        return None
    steps = {name: Step("keyword", "transformers.TrainingArguments", keyword=name, seen=True) for name in names}
    served = {name: set(provider_of(step, environment)[1]) for name, step in steps.items()}
    at = installed_position(known, version_of("transformers", environment))
    spans = {name: nearest_span("transformers", served[name], environment) for name in names if at not in served[name]}
    if len(spans) < len(names) or not any(spans.values()):  # it has one of them, so the parser is not the trainer's
        return None
    edits = [keyword_advice(steps[name], environment) for name, span in spans.items() if not (span and span.upward)]
    together = nearest_span("transformers", set.intersection(*served.values()), environment)
    upgrade = nearest_span("transformers", _common(served, spans), environment) if len(edits) < len(names) else None
    moves = [upgrade.fix()] if upgrade else []
    lead, *rest = [*(move.summary for move in moves), *edits] or ["Remove them"]
    summary = "; ".join([lead, *(text[0].lower() + text[1:] for text in rest)])
    first = Fix(summary, install=moves[0].install if moves else ())
    return Finding(
        id=KEYWORD_UNKNOWN,
        subjects=tuple(names),
        severity="error",
        certainty="likely" if at is None else "confirmed",
        title=f"The script's parser refuses {', '.join(names[:-1])} and {names[-1]}",
        explanation="The command or config was written for another release of transformers.",
        evidence=tuple(_history_of(name, span) for name, span in spans.items()),
        fixes=(first, together.fix()) if together and edits else (first,),
    )


def _common(served: dict[str, set[int]], spans: dict[str, Span | None]) -> set[int]:
    """The releases that have all of the flags which are yet to come."""
    return set.intersection(*(served[name] for name, span in spans.items() if span and span.upward))


def _history_of(name: str, span: Span | None) -> str:
    if span is None:
        return f"{name} is no training argument of any release on record"
    if span.upward:
        return f"transformers has {name} only from {span.first}"
    return f"transformers dropped {name} in {span.end}"
