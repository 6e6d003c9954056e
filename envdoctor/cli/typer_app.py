"""The whole command line as a Typer application: help, usage errors and shell completion."""

import inspect
import os
from collections.abc import Callable, Iterable
from enum import EnumMeta
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperGroup

from envdoctor import __version__
from envdoctor.cli import rules
from envdoctor.cli.completion import Completer, completing_without_command, prepare_completion
from envdoctor.cli.help import Command, described
from envdoctor.cli.options import Argument
from envdoctor.model.errors import EnvdoctorError, unknown_name

Function = Callable[..., None]


class _Group(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Older releases of Typer suggest nothing."""
        name = args[0]
        if name in self.commands or name.startswith("-") or ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        if os.path.isfile(name) and ctx.parent is None:  # noqa: PTH113 - never raises
            raise EnvdoctorError(f"{name} is no command. Give a job with --job, a paste with --from, a log to explain.")
        raise unknown_name("command", name, self.commands)


def typer_app(commands: Iterable[Function], launch: tuple[str, ...]) -> typer.Typer:
    # Rich's boxes leave half of 80 columns for the text, and their colours fade on white.
    app = typer.Typer(
        pretty_exceptions_enable=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
    )
    completers = prepare_completion()
    functions = {command.__name__: _for_typer(command, launch, completers) for command in commands}
    if completing_without_command():  # a lone command needs no name
        app.command()(_with_signature(functions["check"], *_parameters(functions["check"]), *_parameters(envdoctor)))
        return app
    app.callback(cls=_Group, **described("envdoctor", envdoctor))(envdoctor)
    for name, function in functions.items():
        app.command(name, cls=Command, **described(name, function))(function)
    app.add_typer(_rules_app(), name="rules")
    return app


def _rules_app() -> typer.Typer:
    app = typer.Typer(rich_markup_mode=None)
    app.callback(cls=_Group, invoke_without_command=True, **described("rules", rules.rules))(rules.rules)
    subcommands: dict[str, Function] = {"list": rules.list_rules, "show": rules.show, "test": rules.test}
    for name, function in subcommands.items():
        app.command(name, cls=Command, **described(name, function))(function)
    return app


def _for_typer(command: Function, launch: tuple[str, ...], completers: dict[str, Completer]) -> Function:
    def call(**given: Any) -> None:
        command(launch=launch, **given)

    call.__doc__ = command.__doc__
    parameters = (each.replace(annotation=_annotation(each.annotation, completers)) for each in _parameters(command))
    return _with_signature(call, *parameters)


def _annotation(annotation: Any, completers: dict[str, Completer]) -> Any:
    kind, declared = get_args(annotation)
    if isinstance(declared, Argument):
        return Annotated[kind, typer.Argument(metavar=declared.metavar, hidden=True)]
    flag, text, metavar = declared
    metavar = "|".join(kind) if isinstance(kind, EnumMeta) else metavar
    option = typer.Option(flag, metavar=metavar, help=text, case_sensitive=False, autocompletion=completers.get(flag))
    return Annotated[kind, option]


def _parameters(function: Function) -> list[inspect.Parameter]:
    return [each.replace(kind=each.KEYWORD_ONLY) for each in inspect.signature(function).parameters.values()]


def _with_signature(function: Function, *parameters: inspect.Parameter) -> Function:
    function.__annotations__ = {each.name: each.annotation for each in parameters}
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function


def _show_version(asked: bool) -> None:
    if asked and "_ENVDOCTOR_COMPLETE" not in os.environ:
        print(f"envdoctor {__version__}")
        raise typer.Exit


def envdoctor(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Will a PyTorch / Hugging Face fine-tune run in this environment, and if not, what cures it?

    With no command, runs check; `envdoctor check --help` lists its options.
    """
