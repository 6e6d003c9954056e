"""Finds a loss or gradient norm that has become NaN or zero."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from envdoctor.logs.cleaning import LogLine
from envdoctor.logs.signs import Sign
from envdoctor.model.failure import GRAD_NORM_IS_NAN, GRAD_NORM_IS_ZERO, LOSS_IS_NAN, LOSS_IS_ZERO, Failure

METRIC = re.compile(
    r"(?i)(?<![\w/])(?:train/|lm_)?(eval[_/]loss|loss|grad[_ ]norm)['\"]?(?: ?[:=] ?| is | )(?:tensor\(|['\"])?"
    r"(-?(?:nan|inf|\d{1,12}(?:\.\d{1,20})?(?:e[+-]?\d{1,3})?))(?!\w|\.\d)"
)
TRAINER_SUMMARY = "train_runtime"  # Trainer logs it when training has finished
_IN_A_ROW = 3  # it is normal for the fp16 gradient scaler to overflow for a step or two

_Series = list[tuple[LogLine, float]]


def bad_losses(lines: Sequence[LogLine]) -> Iterator[Sign]:
    """Yields each bad metric, at the line where the first began. NaN leads, since Trainer logs a NaN loss as zero."""
    series: dict[str, _Series] = {"loss": [], "grad_norm": [], "eval_loss": []}
    for line in lines:
        if "oss" in line.text or "orm" in line.text:  # much faster than the pattern
            for name, value in METRIC.findall(line.text):
                series[re.sub(r"[ /]", "_", name.lower())].append((line, float(value)))
    losses, norms = series["loss"], series["grad_norm"]
    nans = [line for line, value in losses if _is_nan(value)]
    zero_loss = _start_of_final_run(losses, _is_zero)
    # Policy-gradient trainers report a loss of zero while they learn.
    if zero_loss:
        has_gradient = bool(norms) and norms[-1][0] >= zero_loss and norms[-1][1] > 0
        if has_gradient or "reward" in zero_loss.text:
            zero_loss = None
    # A NaN loss may also come and go with the batches.
    nan_loss = nans[0] if len(nans) >= _IN_A_ROW else _start_of_final_run(losses, _is_nan, 1)
    starts = {
        LOSS_IS_NAN: nan_loss or _start_of_final_run(series["eval_loss"], _is_nan, 1),
        GRAD_NORM_IS_NAN: _start_of_final_run(norms, _is_nan),
        LOSS_IS_ZERO: zero_loss,
        GRAD_NORM_IS_ZERO: _start_of_final_run(norms, _is_zero),
    }
    if first := min(filter(None, starts.values()), default=None):
        yield from (Sign(first, Failure("BadLoss", message)) for message, line in starts.items() if line)


def _start_of_final_run(series: _Series, is_bad: Callable[[float], bool], needed: int = _IN_A_ROW) -> LogLine | None:
    """Returns the line from which all values are bad, if there are `needed` of them or the series has no others."""
    run = list(takewhile(lambda point: is_bad(point[1]), reversed(series)))
    return run[-1][0] if run and len(run) >= min(needed, len(series)) else None


def _is_nan(value: float) -> bool:
    return not math.isfinite(value)


def _is_zero(value: float) -> bool:
    return value == 0
