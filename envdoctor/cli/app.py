"""The entry point. It imports next to nothing until Ctrl-C can no longer cause a traceback."""

import gc
import os
import signal
import sys


def main() -> None:
    """Prepares the process, runs the command that sys.argv names, and exits."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # there is nothing to clean up yet
    gc.set_threshold(100_000)  # a run is mostly imports, which leave little to collect

    from envdoctor.cli.shutdown import run_and_exit
    from envdoctor.cli.streams import prepare_streams
    from envdoctor.runtime.debug import enable_debug
    from envdoctor.runtime.signals import unwind_on_interrupts

    arguments = sys.argv[1:]
    if len(arguments) > 1 and arguments[0] == "--debug" and not arguments[1].startswith("-"):
        arguments[:2] = arguments[1], arguments[0]  # it is an option of each command, but people type it first too
    _restore_path_after_uvx()
    prepare_streams()
    unwind_on_interrupts()
    if _asks_for_debug(arguments):
        enable_debug()
    if arguments[:1] == ["prologue"]:  # a scheduler gives exit statuses meanings of its own
        from envdoctor.cli.hook import guard_hook

        guard_hook(arguments[1:], lambda words: run_and_exit(lambda: _run_command(["prologue", *words])))
    run_and_exit(lambda: _run_command(arguments))


def _run_command(arguments: list[str]) -> None:
    from envdoctor.cli.commands import dispatch  # here, so that a fault in an import is reported like any other

    dispatch(arguments)


def _asks_for_debug(arguments: list[str]) -> bool:
    """Looks for --debug ahead of Typer, so that it also covers a fault in loading the command."""
    own_arguments = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return "--debug" in own_arguments


def _restore_path_after_uvx() -> None:
    """Takes uvx's throwaway environment off the front of PATH, where it hides the Python of the user and the job."""
    from importlib.util import find_spec
    from pathlib import Path

    first, _, rest = os.environ.get("PATH", "").partition(os.pathsep)
    uv_put_it_first = "UV" in os.environ and Path(first) == Path(sys.executable).parent
    is_tool_environment = sys.prefix not in (sys.base_prefix, os.environ.get("VIRTUAL_ENV"))
    if uv_put_it_first and is_tool_environment and not find_spec("torch"):
        os.environ["PATH"] = rest
