"""The entry point: the commands, and what every one of them does about errors and signals."""

import io
import signal
import sys
import traceback
from typing import Annotated

import typer

from envdoctor import __version__
from envdoctor.cli import check, diff, explain, report, rules
from envdoctor.model.errors import EnvdoctorError
from envdoctor.render.plain import printable

_OWN_OPTIONS = ("--help", "-h", "--version")
_TAKE_A_LAUNCH = ("check", "explain", "report")

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
app.command()(check.check)
app.command()(explain.explain)
app.command()(report.report)
app.command()(diff.diff)
app.add_typer(rules.app, name="rules")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"envdoctor {__version__}")
        raise typer.Exit


@app.callback()
def envdoctor(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Will a PyTorch / Hugging Face fine-tune run in this environment, and if not, what cures it?

    With no command, runs check; `envdoctor check --help` lists its options.
    """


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
    for number in _ending_signals():
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _leave)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:]
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in _OWN_OPTIONS):
        arguments.insert(0, "check")
    try:
        arguments, command = _split_off_command(arguments)
        app(arguments, prog_name="envdoctor", obj=command)
    except EnvdoctorError as error:
        print(f"envdoctor: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except Exception:  # or Python would exit 1, which means findings
        traceback.print_exc()
        print("envdoctor: this is a fault in envdoctor, not in your environment. Please report it.", file=sys.stderr)
        sys.exit(2)
