"""Holds a command to --timeout where no deadline reaches: a pipe that stays silent, a parser that is slow."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from envdoctor.model.errors import EnvdoctorError

GRACE_SECONDS = 10.0  # in which a run that met its own deadline ends its probes and reports what it has
_LONGEST = 10.0**8  # that a timer takes everywhere


class _Overrun(BaseException):
    """No Exception, or the check that it strikes would be reported as crashed and the run would go on."""


@contextmanager
def at_most(seconds: float) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    earlier = signal.signal(signal.SIGALRM, _strike)
    # Again and again, since Python drops what is raised in a finalizer.
    signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST) + GRACE_SECONDS, GRACE_SECONDS)
    try:
        yield
    except _Overrun:
        raise EnvdoctorError(
            f"gave up after --timeout {seconds:g}: an input did not end, or was too slow to read"
        ) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def _strike(_number: int, _frame: object) -> None:
    raise _Overrun
