"""The table of frameworks: what every row must hold, and that the rest of envdoctor asks it."""

import re
from pathlib import Path

import pytest

import envdoctor
from envdoctor.facts import parse_fact
from envdoctor.frameworks import COMMANDS, FRAMEWORKS, PUBLIC_FRAMEWORKS, framework_named
from envdoctor.jobs.configs.dialects import unknown_config_error
from envdoctor.jobs.launch.command import read_shell_script
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.sources.pastes.names import known_package

ROOT = Path(envdoctor.__file__).parent.parent
# These two are also libraries, which all of envdoctor names.
LIBRARIES = ("transformers", "trl")
MAY_NAME = {
    "envdoctor/frameworks/__init__.py",
    "envdoctor/frameworks/shared/training_arguments.py",  # a value that users give to gradient_checkpointing
    "envdoctor/sources/pastes/banners.py",  # parses the banner that one of them prints
    "probes/dryrun/cuda/simulation/kernels.py",  # stops at the import of one that cannot load without a GPU
}


def by_name(frameworks):
    return pytest.mark.parametrize("framework", frameworks, ids=lambda framework: framework.name)


@by_name([framework for framework in FRAMEWORKS if framework.name not in LIBRARIES])
def test_only_its_own_file_names_a_framework(framework):
    name = re.compile("|".join(re.sub("[-_]", ".?", word) for word in (framework.title, *framework.modules)), re.I)
    files = [path for folder in ("envdoctor", "probes") for path in (ROOT / folder).rglob("*.py")]
    naming = {path.relative_to(ROOT).as_posix() for path in files if name.search(path.read_text("utf-8"))}
    assert naming - MAY_NAME == {f"envdoctor/frameworks/{framework.name}.py"}


@by_name(FRAMEWORKS)
def test_set_takes_each_spelling(framework):
    for spelling in (framework.name, *framework.aliases):
        assert parse_fact("framework", spelling) == (framework.name if framework.public else "other")


@by_name(FRAMEWORKS)
def test_defaults_are_canonical_facts(framework):
    for row in framework.defaults:
        assert {key: parse_fact(key, value) for key, value in row.facts.items()} == row.facts


@by_name(PUBLIC_FRAMEWORKS)
def test_its_package_is_a_training_library(framework):
    assert framework.package in packages_with(Trait.STACK)
    assert known_package(framework.package) == framework.package


def test_no_two_frameworks_share_a_command():
    names = [name for framework in FRAMEWORKS for command in framework.commands for name in command.names]
    assert names == list(COMMANDS)


def test_messages_list_every_command_and_config():
    with pytest.raises(envdoctor.EnvdoctorError) as no_launch:
        read_shell_script("make all", "job.sh", is_local=False)
    for command in COMMANDS.values():
        assert command.usage in str(no_launch.value)
    for framework in FRAMEWORKS:
        if framework.dialect and framework.dialect.typical_key:
            assert f"{framework.dialect.typical_key} ({framework.title})" in str(unknown_config_error({}, "job.yaml"))


def test_an_unknown_framework_may_have_a_loop_of_its_own():
    assert framework_named("other").uses_trainer is None
    assert framework_named(None).uses_trainer is True
