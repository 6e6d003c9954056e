"""The lists of TrainingArguments' fields keep up with the reader of those fields."""

import ast
from importlib.util import find_spec
from pathlib import Path

import pytest

from envdoctor.frameworks import transformers
from envdoctor.frameworks.shared.training_arguments import LEFT_TO_SCRIPTS, TRAINER_FIELDS
from envdoctor.jobs.configs.dialects import read_with
from envdoctor.jobs.reader import read_job
from envdoctor.model.job import Job
from envdoctor.model.settings import UNKNOWN, Setting
from envdoctor.model.source import COMMAND
from tests.support.jobs import write

TABLE = "envdoctor/frameworks/shared/training_arguments.py"


def installed_fields():
    """The fields of the installed TrainingArguments, from its source, since importing it is slow."""
    source = Path(find_spec("transformers").origin).with_name("training_args.py").read_text("utf-8")
    [definition] = [node for node in ast.parse(source).body if getattr(node, "name", "") == "TrainingArguments"]
    return [statement.target.id for statement in definition.body if isinstance(statement, ast.AnnAssign)]


@pytest.fixture(scope="module")
def facts_by_field():
    """The facts that each field decides, which are those that it leaves open when its value is unknown."""
    decided = {
        field: set(read_with(transformers.DIALECT.read, {field: Setting(UNKNOWN, COMMAND)}).open)
        for field in installed_fields()
        if field not in LEFT_TO_SCRIPTS
    }
    assert decided["bf16"] == {"precision"}
    return {field: facts for field, facts in decided.items() if facts}


def test_every_field_that_decides_a_fact_is_listed(facts_by_field):
    unlisted = sorted(facts_by_field.keys() - set(TRAINER_FIELDS))
    assert not unlisted, (
        f"A reader takes a job fact from {unlisted}, but scripts do not forward it. In {TABLE}, add it to "
        "MAIN_FIELDS, or to TRAINER_FIELDS if another field is already the main one of that fact."
    )


def test_unseen_arguments_leave_every_such_fact_open(facts_by_field):
    script = write("train.py", "from transformers import *\nTrainer(args=TrainingArguments(**more))")
    open_facts = read_job([script], [], Job(), is_local=False).fallbacks.open_facts
    defaulted = sorted(set().union(*facts_by_field.values()) - open_facts.keys())
    assert not defaulted, (
        f"TrainingArguments(**more) may set {defaulted}, but a default would fill it in. "
        f"In {TABLE}, add the field that decides it to MAIN_FIELDS."
    )
