"""The whole command line as a Typer application: help, usage errors and shell completion."""

import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any, get_args

import typer

from envdoctor import __version__
from envdoctor.cli.options import Argument, Option

Command = Callable[..., None]


def typer_app(commands: Iterable[Command], launch: tuple[str, ...]) -> typer.Typer:
    from envdoctor.cli import rules

    app = typer.Typer(pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]})
    app.callback()(envdoctor)
    for command in commands:
        app.command()(_for_typer(command, launch))
    app.add_typer(rules.app, name="rules")
    return app


def typer_annotation(annotation: Any) -> Any:
    kind, declared = get_args(annotation)
    if isinstance(declared, Option):
        declared = typer.Option(declared.flag, metavar=declared.metavar, help=declared.help, case_sensitive=False)
    elif isinstance(declared, Argument):
        declared = typer.Argument(metavar=declared.metavar, help=declared.help)
    return Annotated[kind, declared]


def _for_typer(command: Command, launch: tuple[str, ...]) -> Command:
    def call(**given: Any) -> None:
        command(launch=launch, **given)

    declared = inspect.signature(command).parameters.values()
    parameters = [each.replace(annotation=typer_annotation(each.annotation)) for each in declared]
    call.__name__, call.__doc__ = command.__name__, command.__doc__
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call


def _show_version(asked: bool) -> None:
    if asked:
        print(f"envdoctor {__version__}")
        raise typer.Exit


def envdoctor(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Will a PyTorch / Hugging Face fine-tune run in this environment, and if not, what cures it?

    With no command, runs check; `envdoctor check --help` lists its options.

    \b
    envdoctor                          check this environment
    envdoctor -- torchrun train.py     check it for one job
    envdoctor explain slurm-42.out     find out why a job failed
    envdoctor fix --verify             plan the smallest change, and try it
    """
