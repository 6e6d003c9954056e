"""`envdoctor rules` and its subcommands, which list, show and test rules."""

import sys
from typing import Annotated

import typer

from envdoctor.cli import completion
from envdoctor.cli.help import Help
from envdoctor.cli.options import Debug, RuleFolders
from envdoctor.model.errors import EnvdoctorError, unknown_name
from envdoctor.model.rule import Rules
from envdoctor.pipeline.checks import BUILT_IN_IDS
from envdoctor.pipeline.project import read_project
from envdoctor.render.rules import write_rule, write_rule_list, write_rule_tests
from envdoctor.rulebook.examples import rule_problems
from envdoctor.rulebook.loader import load_folder, load_rules

HELP = Help(
    usage="[OPTIONS]",
    summary="List, show and test rules.",
    examples=(
        "rules | grep fsdp",
        "rules show bitsandbytes-fsdp-4bit",
        "rules test site-rules",
    ),
)

RuleId = Annotated[str, typer.Argument(metavar="ID", hidden=True, autocompletion=completion.rule_ids)]
Folder = Annotated[str | None, typer.Argument(metavar="DIR", hidden=True)]


def rules(context: typer.Context, *, folders: RuleFolders = None, debug: Debug = False) -> None:
    """List, show and test rules: the combinations that are known to fail. With no command, list them."""
    context.obj = folders or []  # for the subcommand
    if context.invoked_subcommand is None:
        list_rules(context)


def list_rules(context: typer.Context, *, folders: RuleFolders = None, debug: Debug = False) -> None:
    """List every rule, with its severity and title. When the output is piped, each rule takes one line."""
    write_rule_list(_active_rules(context, folders), sys.stdout)


def show_rule(context: typer.Context, rule_id: RuleId, *, folders: RuleFolders = None, debug: Debug = False) -> None:
    """Show a rule's conditions, symptoms, fixes and sources. A report gives each ID in square brackets."""
    known = _active_rules(context, folders)
    if rule_id in BUILT_IN_IDS - known.keys():
        raise EnvdoctorError(
            f"{rule_id} comes from a built-in check, so there is no rule to show. You can still pass it to --ignore."
        )
    if rule_id not in known:
        raise unknown_name("rule", rule_id, known)
    write_rule(rule_id, known[rule_id], sys.stdout)


def test_rules(context: typer.Context, folder: Folder = None, *, debug: Debug = False) -> None:
    """Run each rule in DIR, or each shipped rule, against its own examples, and time its patterns."""
    tested = load_folder(folder) if folder else load_rules(context.obj)
    if not tested:
        raise EnvdoctorError(f"{folder} holds no .toml rule file")
    problems = {rule_id: rule_problems(rule) for rule_id, rule in tested.items()}
    write_rule_tests(problems, sys.stdout)
    sys.exit(1 if any(problems.values()) else 0)


def _active_rules(context: typer.Context, folders: list[str] | None) -> Rules:
    """Loads the rules that a check would use. --rules may stand before or after the subcommand."""
    return load_rules([*read_project().rules, *context.obj, *(folders or ())])


SUBCOMMANDS = {
    "list": (list_rules, Help("[OPTIONS]", "List every rule.", ("rules list --rules site-rules",))),
    "show": (show_rule, Help("[OPTIONS] ID", "Show one rule in full.", ("rules show fp16-adapter-gradients",))),
    "test": (test_rules, Help("[OPTIONS] [DIR]", "Run rules against their own examples.", ("rules test site-rules",))),
}
