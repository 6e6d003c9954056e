"""The entry point. It imports next to nothing until Ctrl-C can no longer cause a traceback."""

import gc
import signal
import sys


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # there is nothing to clean up yet
    gc.set_threshold(100_000)  # a run is mostly imports, which leave little to collect

    from envdoctor.cli.commands import dispatch
    from envdoctor.cli.ending import run_and_exit
    from envdoctor.cli.search_path import step_off_path
    from envdoctor.cli.streams import prepare_streams
    from envdoctor.runtime.signals import unwind_on_signals

    step_off_path()
    prepare_streams()
    unwind_on_signals()
    if sys.argv[1:2] == ["prologue"]:  # a scheduler gives exit statuses meanings of its own
        from envdoctor.cli.hook import serve_hook

        serve_hook(sys.argv[2:], lambda words: run_and_exit(lambda: dispatch(["prologue", *words])))
    run_and_exit(lambda: dispatch(sys.argv[1:]))
