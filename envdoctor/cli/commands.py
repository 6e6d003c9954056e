"""Which command a command line asks for."""

import os
from collections.abc import Callable
from importlib import import_module
from itertools import pairwise

from envdoctor.cli.quick import quickly_parsed
from envdoctor.model.errors import EnvdoctorError

_OWN_OPTIONS = ("--help", "-h", "--version", "--install-completion", "--show-completion")
# Each is the function of its name in the module of its name.
_COMMANDS = ("check", "explain", "report", "diff", "fix", "prologue", "run")
_TAKE_A_LAUNCH = ("check", "explain", "report", "fix", "prologue", "run")


def dispatch(arguments: list[str]) -> None:
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in _OWN_OPTIONS):
        arguments = ["check", *arguments]
    (name, *words), launch = _split_off_launch(arguments)
    completing = "_ENVDOCTOR_COMPLETE" in os.environ
    if not completing:
        _refuse_two_interpreters(words)
    if name in _COMMANDS and not completing and (given := quickly_parsed(_command(name), words)) is not None:
        _command(name)(launch=launch, **given)
    else:
        from envdoctor.cli.typer_app import typer_app

        typer_app(map(_command, _COMMANDS), launch)([name, *words], prog_name="envdoctor")


def _refuse_two_interpreters(words: list[str]) -> None:
    """--python is the one option that names an input and does not repeat. The parsers would keep only the last."""
    named = {value for flag, value in pairwise(words) if flag == "--python"}
    named |= {word.partition("=")[2] for word in words if word.startswith("--python=")}
    if len(named) > 1:
        raise EnvdoctorError(
            "--python is given more than once. Check one environment at a time, or compare them with `envdoctor diff`."
        )


def _command(name: str) -> Callable[..., None]:
    command: Callable[..., None] = getattr(import_module(f"envdoctor.cli.{name}"), name)
    return command


def _split_off_launch(arguments: list[str]) -> tuple[list[str], tuple[str, ...]]:
    """Typer drops `--`, and then could not tell a launch command from a stray word."""
    if arguments[0] not in _TAKE_A_LAUNCH or "--" not in arguments:
        return arguments, ()
    index = arguments.index("--")
    if not arguments[index + 1 :]:
        raise EnvdoctorError("-- must be followed by the launch command, such as: -- torchrun train.py")
    return arguments[:index], tuple(arguments[index + 1 :])
