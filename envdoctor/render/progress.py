"""Live progress on standard error, shown only on a terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def live_progress() -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True)
    in_a_cell = "JPY_PARENT_PID" in os.environ  # `!envdoctor` gets a terminal that cannot erase a line
    if console.no_color or console.is_dumb_terminal or in_a_cell:
        yield lambda message: print(message, file=sys.stderr, flush=True)
    else:
        with console.status("", spinner="line") as status:
            yield lambda message: status.update(Text(message))
