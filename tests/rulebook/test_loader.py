"""A folder of rules is parsed once, and again whenever it changes."""

import os

import pytest

from envdoctor.model.errors import EnvdoctorError
from envdoctor.rulebook import loader
from envdoctor.runtime.cache import Cache

RULE = """schema = 1
title = "{title}"
severity = "error"
basis = "reported"
explanation = "It fails here."
when.packages = {{ peft = "<0.5" }}
"""


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site" / "empty").mkdir(parents=True)
    (tmp_path / "site" / "first.toml").write_text(RULE.format(title="One"))
    return tmp_path / "site"


def titles(site, folder=None):
    rules = loader.load_folder(str(folder or site), Cache(site.parent / "cache"))
    return {name: rule.title for name, rule in rules.items()}


def test_unchanged_rules_are_not_read_again(site, monkeypatch):
    titles(site)
    monkeypatch.delattr(loader, "read_text")
    assert titles(site) == {"first": "One"}


def test_an_edit_a_new_file_and_a_removal_are_all_seen(site):
    titles(site)
    (site / "first.toml").write_text(RULE.format(title="Edited"))
    assert titles(site) == {"first": "Edited"}
    (site / "empty" / "second.TOML").write_text(RULE.format(title="Two"))
    assert titles(site) == {"first": "Edited", "second": "Two"}
    (site / "first.toml").unlink()
    assert titles(site) == {"second": "Two"}


def test_a_rule_that_breaks_is_refused_though_it_was_cached(site):
    titles(site)
    (site / "first.toml").write_text("schema = [")
    with pytest.raises(EnvdoctorError, match=r"first\.toml"):
        titles(site)


def test_one_relative_name_in_two_projects_gives_the_rules_of_each(site, monkeypatch):
    other = site.parent / "other" / "site"
    other.mkdir(parents=True)
    monkeypatch.chdir(site.parent)
    assert titles(site, "site") == {"first": "One"}
    monkeypatch.chdir(other.parent)
    assert titles(site, "site") == {}


def test_a_pipe_among_the_rules_is_refused_and_not_waited_for(site):
    os.mkfifo(site / "pipe.toml")
    with pytest.raises(EnvdoctorError, match="not an ordinary file"):
        titles(site)


def test_a_number_too_long_for_python_is_refused(site):
    (site / "first.toml").write_text("schema = " + "9" * 5000)
    with pytest.raises(EnvdoctorError, match=r"first\.toml"):
        titles(site)
