"""A loss or gradient norm that has gone NaN or zero, and stayed so."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from envdoctor.model.failure import Failure
from envdoctor.read.log.cleaning import Line

METRIC = re.compile(
    r"(?i)(?<![\w/])(?:train[/ ]|training |lm[_ ])?(eval[_/]loss|loss|grad[_ ]norm)['\"]?(?: ?[:=] ?| is | )(?:tensor\(|['\"])?"
    r"(-?(?:nan|inf|\d{1,12}(?:\.\d{1,20})?(?:e[+-]?\d{1,3})?))(?![\w.]\w)"
)
_IN_A_ROW = 3  # the fp16 gradient scaler overflows for a step or two as a matter of course

_Series = list[tuple[Line, float]]


def bad_losses(lines: Sequence[Line]) -> Iterator[tuple[Line, Failure]]:
    """Each with the line where it began."""
    series: dict[str, _Series] = {"loss": [], "grad_norm": [], "eval_loss": []}
    for line in lines:
        if "oss" in line.text or "orm" in line.text:
            for name, value in METRIC.findall(line.text):
                series[re.sub(r"[ /]", "_", name.lower())].append((line, float(value)))
    norms = series["grad_norm"]
    # Policy-gradient trainers report a loss of zero while they learn.
    learning = bool(norms and 0 < norms[-1][1] < math.inf) or any(
        "reward" in each.text for each, _ in series["loss"][-1:]
    )
    for name, values in series.items():
        for state in ("nan", "zero"):
            run = list(takewhile(lambda each: _state(each[1]) == state, reversed(values)))  # noqa: B023 - used at once
            needed = 1 if state == "nan" and name != "grad_norm" else min(_IN_A_ROW, len(values))
            if name == "loss" and state == "nan" and not run:  # it may come and go with the batches
                run, needed = [each for each in reversed(values) if _state(each[1]) == state], _IN_A_ROW
            if run and len(run) >= needed and not (state == "zero" and name != "grad_norm" and learning):
                yield run[-1][0], Failure("BadLoss", f"{name.removeprefix('eval_')} is {state}")


def _state(value: float) -> str:
    return "nan" if not math.isfinite(value) else "zero" if value == 0 else "fine"
