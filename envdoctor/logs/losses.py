"""A loss or gradient norm that has gone NaN or zero."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from envdoctor.logs.cleaning import Line
from envdoctor.model.failure import Failure

METRIC = re.compile(
    r"(?i)(?<![\w/])(?:train/|lm_)?(eval[_/]loss|loss|grad[_ ]norm)['\"]?(?: ?[:=] ?| is | )(?:tensor\(|['\"])?"
    r"(-?(?:nan|inf|\d{1,12}(?:\.\d{1,20})?(?:e[+-]?\d{1,3})?))(?!\w|\.\d)"
)
_IN_A_ROW = 3  # the fp16 gradient scaler overflows for a step or two as a matter of course

_Series = list[tuple[Line, float]]


def bad_losses(lines: Sequence[Line]) -> Iterator[tuple[Line, Failure]]:
    """Each with the line where it began. NaN comes first, since Trainer logs a NaN loss as zero."""
    series: dict[str, _Series] = {"loss": [], "grad_norm": [], "eval_loss": []}
    for line in lines:
        if "oss" in line.text or "orm" in line.text:
            for name, value in METRIC.findall(line.text):
                series[re.sub(r"[ /]", "_", name.lower())].append((line, float(value)))
    losses, norms = series["loss"], series["grad_norm"]
    nans = [line for line, value in losses if _is_nan(value)]
    zero_loss = _since(losses, _is_zero)
    # Policy-gradient trainers report a loss of zero while they learn.
    if zero_loss and ("reward" in zero_loss.text or (norms and norms[-1][0] >= zero_loss and norms[-1][1] > 0)):
        zero_loss = None
    began = {
        # A NaN loss may also come and go with the batches.
        "loss is nan": nans[0] if len(nans) >= _IN_A_ROW else _since(losses, _is_nan, 1),
        "grad_norm is nan": _since(norms, _is_nan),
        "loss is zero": zero_loss,
        "grad_norm is zero": _since(norms, _is_zero),
    }
    began["loss is nan"] = began["loss is nan"] or _since(series["eval_loss"], _is_nan, 1)
    first = min(filter(None, began.values()), default=None)
    yield from ((first, Failure("BadLoss", message)) for message, line in began.items() if line and first)


def _since(series: _Series, is_bad: Callable[[float], bool], needed: int = _IN_A_ROW) -> Line | None:
    """Where the run of bad values began that the series ends in."""
    run = list(takewhile(lambda each: is_bad(each[1]), reversed(series)))
    return run[-1][0] if run and len(run) >= min(needed, len(series)) else None


def _is_nan(value: float) -> bool:
    return not math.isfinite(value)


def _is_zero(value: float) -> bool:
    return value == 0
