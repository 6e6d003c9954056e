"""Shows progress on standard error, if that is a terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def live_progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that shows what envdoctor is doing now."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True, soft_wrap=True)  # it also prints a job's output, above the spinner
    in_notebook = "JPY_PARENT_PID" in os.environ  # `!envdoctor` gets a terminal that cannot erase a line
    if console.no_color or console.is_dumb_terminal or in_notebook:
        yield lambda message: print(message, file=sys.stderr, flush=True)
    else:
        with console.status("", spinner="line") as status:
            yield lambda message: status.update(Text(message))
