"""--debug, which shows the tracebacks of envdoctor's own faults on standard error.

Code that catches such a fault logs it to the logger `envdoctor` at the level DEBUG. This module adds the handler.
"""

import faulthandler
import os
import signal
import sys
import time
from contextlib import suppress

_STDERR = 2
_STACK_DUMP_SECONDS = 0.05
_enabled = False


def enable_debug() -> None:
    """Shows the traceback of each fault from now on, in this process and in those that it forks."""
    global _enabled
    if _enabled:
        return
    import logging

    _enabled = True
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("envdoctor: debug: %(message)s"))
    logger = logging.getLogger("envdoctor")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    faulthandler.enable(_STDERR)  # a segmentation fault raises no exception


def log_fault(message: str, error: BaseException) -> None:
    """Logs a fault of envdoctor's own, with its traceback."""
    import logging

    logging.getLogger("envdoctor").debug(message, exc_info=error)


def with_debug_hint(description: str) -> str:
    """Adds to a fault's description how to get its traceback, unless that has been shown."""
    return description if _enabled else f"{description} (run again with --debug to see the traceback)"


def allow_stack_dump() -> None:
    """With --debug, lets the parent of this forked child use `request_stack_dump`."""
    if _enabled and sys.platform != "win32":
        faulthandler.register(signal.SIGURG, _STDERR)


def request_stack_dump(pid: int) -> None:
    """With --debug, makes a forked child that hangs print where it is."""
    if _enabled:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGURG)  # harmless to a child that has no handler yet
        time.sleep(_STACK_DUMP_SECONDS)  # or the SIGTERM that follows could overtake it
