"""envdoctor rules"""

import sys
from typing import Annotated

import typer

from envdoctor.cli.completion import rule_ids
from envdoctor.model.errors import EnvdoctorError, unknown_name
from envdoctor.pipeline.checks import BUILT_IN_IDS
from envdoctor.pipeline.project import read_project
from envdoctor.render.rules import write_rule, write_rule_list, write_rule_tests
from envdoctor.rulebook.examples import rule_problems
from envdoctor.rulebook.loader import load_folder, load_rules
from envdoctor.rulebook.rule import Rules

RuleFolders = Annotated[list[str] | None, typer.Option("--rules", metavar="DIR", help="A folder of your own rules.")]
RuleId = Annotated[str, typer.Argument(metavar="ID", hidden=True, autocompletion=rule_ids)]
Folder = Annotated[str | None, typer.Argument(metavar="DIR", hidden=True)]


def _rules(context: typer.Context, folders: list[str] | None) -> Rules:
    """Those that a check would use. --rules may stand before or after the subcommand."""
    return load_rules([*read_project().rules, *context.obj, *(folders or ())])


def rules(context: typer.Context, folders: RuleFolders = None) -> None:
    """List, show and test rules: the combinations that are known to fail. With no command, lists them."""
    context.obj = folders or []
    if context.invoked_subcommand is None:
        list_rules(context)


def list_rules(context: typer.Context, folders: RuleFolders = None) -> None:
    """List every rule, with its severity and title. In a pipe each takes one line."""
    write_rule_list(_rules(context, folders), sys.stdout)


def show(context: typer.Context, rule_id: RuleId, folders: RuleFolders = None) -> None:
    """Show a rule's conditions, symptoms, fixes and sources. A report gives each ID in square brackets."""
    known = _rules(context, folders)
    if rule_id in BUILT_IN_IDS - known.keys():
        raise EnvdoctorError(f"{rule_id} is computed by a built-in check and has no rule to show. --ignore takes it.")
    if rule_id not in known:
        raise unknown_name("rule", rule_id, known)
    write_rule(rule_id, known[rule_id], sys.stdout)


def test(context: typer.Context, folder: Folder = None) -> None:
    """Run each rule in DIR, or each shipped rule, against its own examples, and time its patterns."""
    tested = load_folder(folder) if folder else load_rules(context.obj)
    if not tested:
        raise EnvdoctorError(f"{folder} holds no .toml rule file")
    problems = {rule_id: rule_problems(rule) for rule_id, rule in tested.items()}
    write_rule_tests(problems, sys.stdout)
    sys.exit(int(any(problems.values())))
