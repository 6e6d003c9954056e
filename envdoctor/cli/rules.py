"""envdoctor rules"""

import sys
from typing import Annotated

import typer

from envdoctor.diagnose.examples import rule_problems
from envdoctor.knowledge.loader import load_folder, load_rules
from envdoctor.knowledge.rule import Rules
from envdoctor.model.errors import EnvdoctorError, unknown_name
from envdoctor.render.rules import write_rule, write_rule_list

RuleFolders = Annotated[list[str] | None, typer.Option("--rules", metavar="DIR", help="A folder of your own rules.")]

app = typer.Typer(help="List, show and test rules.")


def _rules(context: typer.Context, folders: list[str] | None) -> Rules:
    """--rules may stand before or after the subcommand."""
    return load_rules([*(context.obj or ()), *(folders or ())])


@app.callback(invoke_without_command=True)
def rules(context: typer.Context, folders: RuleFolders = None) -> None:
    context.obj = folders
    if context.invoked_subcommand is None:
        list_rules(context)


@app.command("list")
def list_rules(context: typer.Context, folders: RuleFolders = None) -> None:
    """List every rule."""
    write_rule_list(_rules(context, folders), sys.stdout)


@app.command()
def show(
    context: typer.Context, rule_id: Annotated[str, typer.Argument(metavar="ID")], folders: RuleFolders = None
) -> None:
    """Show a rule's conditions, symptoms, fixes and sources."""
    known = _rules(context, folders)
    if rule_id not in known:
        raise unknown_name("rule", rule_id, known)
    write_rule(rule_id, known[rule_id], sys.stdout)


@app.command()
def test(context: typer.Context, folder: Annotated[str | None, typer.Argument(metavar="[DIR]")] = None) -> None:
    """Run each rule in DIR, or each shipped rule, against its own examples, and time its patterns."""
    tested = load_folder(folder) if folder else _rules(context, None)
    if not tested:
        raise EnvdoctorError(f"{folder} holds no .toml rule file")
    problems = {rule_id: found for rule_id, rule in tested.items() if (found := rule_problems(rule))}
    for rule_id, found in problems.items():
        print(*(f"{rule_id}: {problem}" for problem in found), sep="\n")
    print(f"Rules tested: {len(tested)}. Failed: {len(problems)}.")
    raise typer.Exit(int(bool(problems)))
