"""Text from a user stays text in every format."""

from envdoctor.render.markdown import code
from tests.support.cli import run


def test_users_text_stays_text():
    hostile = "GPU: \x1b]0;owned\x07 [red]x[/] <img src=x> | `a` @everyone \u202e caf\u00e9"
    text = run("--from", "-", stdin=hostile, PYTHONIOENCODING="ascii").stdout
    assert r"\x1b]0;owned\x07 [red]x[/] <img src=x> | a @everyone \u202e caf\xe9" in text
    markdown = run("--from", "-", "--format", "markdown", stdin=hostile).stdout
    assert r"\[red\]x\[/\] \<img src=x\> \| a @<!-- -->everyone" in markdown
    assert "\x1b" not in markdown + run("--from", "-", "--format", "json", stdin=hostile).stdout


def test_code_in_markdown_cannot_be_closed_early():
    assert [code(text) for text in ("a", "`a`", "")] == ["`a`", "`` `a` ``", "`  `"]
