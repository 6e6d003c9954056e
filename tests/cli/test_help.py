"""Help, and the hints and suggestions for a mistaken command line."""

import re
import shlex
from importlib import import_module

import pytest

from envdoctor.cli.commands import COMMANDS, build_parser, dispatch
from envdoctor.cli.rules import SUBCOMMANDS
from tests.support.cli import refusal

ALL_COMMANDS = [*COMMANDS, *(f"rules {name}" for name in SUBCOMMANDS)]


@pytest.fixture
def help_text(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def help_text(command):
        with pytest.raises(SystemExit, match=r"^0$"):
            dispatch([*command.split(), "--help"])
        return capsys.readouterr().out

    return help_text


@pytest.mark.parametrize("command", ["", *ALL_COMMANDS])
def test_help_has_examples_and_fits_80_columns(help_text, command):
    text = help_text(command)
    assert "  Examples:\n    envdoctor " in text
    assert [line for line in text.splitlines() if len(line) > 80] == []
    assert not re.search(r"<\w+|[{}]", text)


@pytest.mark.parametrize("command", ALL_COMMANDS)
def test_every_command_takes_debug(help_text, command):
    assert "--debug" in help_text(command)


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "rules"])
def test_the_examples_are_command_lines_that_parse(name):
    command = build_parser([name]).commands[name]
    for example in import_module(f"envdoctor.cli.{name.replace('-', '_')}").HELP.examples:
        words = shlex.split(example.partition(" > ")[0], comments=True)
        if name != "check":
            assert words.pop(0) == name
        command.make_context(name, words)  # raises if they do not parse


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["chekc"], "Did you mean 'check'?"),
        (["rules", "shwo"], "Did you mean 'show'?"),
        (["--pyton", "a"], "--python"),
        ([__file__], "Give a job with --job"),
        (["rules", "show", "name-missing"], "built-in check"),
        (["--no-probes", "train.py"], "'train.py'. Give a script or config with --job"),
    ],
)
def test_a_mistake_says_what_to_type(words, hint):
    assert hint in refusal(*words)
