"""The entry point: the commands, and what every one of them does about errors and signals."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable
from importlib import import_module

from envdoctor.cli.quick import quickly_parsed
from envdoctor.model.errors import EnvdoctorError
from envdoctor.render.plain import printable

_OWN_OPTIONS = ("--help", "-h", "--version", "--install-completion", "--show-completion")
# Each is the function of its name in the module of its name.
_COMMANDS = ("check", "explain", "report", "diff", "fix", "prologue", "run")
_TAKE_A_LAUNCH = ("check", "explain", "report", "fix", "prologue", "run")


def _command(name: str) -> Callable[..., None]:
    command: Callable[..., None] = getattr(import_module(f"envdoctor.cli.{name}"), name)
    return command


def _dispatch(arguments: list[str], launch: tuple[str, ...]) -> None:
    name, *words = arguments
    completing = "_ENVDOCTOR_COMPLETE" in os.environ
    if name in _COMMANDS and not completing and (given := quickly_parsed(_command(name), words)) is not None:
        _command(name)(launch=launch, **given)
    else:
        from envdoctor.cli.typer_app import typer_app

        typer_app(map(_command, _COMMANDS), launch)(arguments, prog_name="envdoctor")


def _leave(number: int, _frame: object) -> None:
    """Unwind, so that children are killed and temporary files removed; a second signal must not cut that short."""
    for each in _ending_signals():
        signal.signal(each, signal.SIG_IGN)
    raise SystemExit(128 + number)


def _ending_signals() -> list[int]:
    return [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def _split_off_command(arguments: list[str]) -> tuple[list[str], tuple[str, ...]]:
    """Typer drops `--`, and then could not tell a launch command from a stray word."""
    if arguments[0] not in _TAKE_A_LAUNCH or "--" not in arguments:
        return arguments, ()
    index = arguments.index("--")
    if not arguments[index + 1 :]:
        raise EnvdoctorError("-- must be followed by the launch command, such as: -- torchrun train.py")
    return arguments[:index], tuple(arguments[index + 1 :])


def main() -> None:
    gc.set_threshold(100_000)  # a run is mostly imports, which leave little to collect
    for number in _ending_signals():
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _leave)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:]
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in _OWN_OPTIONS):
        arguments.insert(0, "check")
    if arguments[0] == "prologue":  # a scheduler gives exit statuses meanings of its own
        from envdoctor.cli.hook import serve_hook

        serve_hook(arguments[1:], lambda words: _run(["prologue", *words]))
    _run(arguments)


def _run(arguments: list[str]) -> None:
    try:
        _dispatch(*_split_off_command(arguments))
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has what it wanted, as `| head` has
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + 13)
    except EnvdoctorError as error:
        print(f"envdoctor: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except Exception:  # or Python would exit 1, which means findings
        sys.excepthook(*sys.exc_info())
        print("envdoctor: this is a fault in envdoctor, not in your environment. Please report it.", file=sys.stderr)
        sys.exit(2)
