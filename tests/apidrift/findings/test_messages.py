"""A finding speaks of a call, a config's key or a flag as what it is, and names the subject of its condition."""

import pytest

from tests.support.apidrift import with_id

STACK = "transformers==5.8.0 trl==0.29.0"
PARSER = "from transformers import HfArgumentParser, TrainingArguments\n"
PARSER += "HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()"
CONFIG = "model_name_or_path: a/b\noutput_dir: o\nper_device_train_batch_size: 1\ngroup_by_length: true"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_key_of_a_config(check, tmp_path):
    (tmp_path / "a.yaml").write_text(CONFIG)
    (finding,) = with_id(check(STACK, job="a.yaml"), "keyword-unknown")
    assert finding.title == "a.yaml sets group_by_length for TrainingArguments, but transformers dropped it in 5.2.0"
    assert finding.condition == "the program does not ignore unknown settings"
    assert "no such setting" in finding.explanation
    assert 'train_sampling_strategy: "group_by_length" in place of group_by_length: true' in finding.fixes[0].summary


def test_a_flag(check, tmp_path):
    (tmp_path / "train.py").write_text(PARSER)
    (finding,) = with_id(check(STACK, command="python train.py --evaluation_strategy no"), "keyword-unknown")
    assert "passes --evaluation_strategy to TrainingArguments" in finding.title
    assert "no such flag" in finding.explanation
    assert finding.fixes[0].summary == "Write --eval_strategy in place of --evaluation_strategy"


def test_a_line_that_may_not_run_is_named(check, tmp_path):
    (tmp_path / "train.py").write_text("if input():\n from transformers import AdamW")
    (finding,) = with_id(check(STACK, job="train.py"), "name-missing")
    assert finding.condition == "the job reaches train.py, line 2"


def test_a_log_without_versions_says_how_to_give_them(check):
    (finding,) = with_id(
        check("", "ImportError: cannot import name 'cached_download' from 'huggingface_hub'"), "name-missing"
    )
    assert "the version of huggingface-hub is not known" in "\n".join(finding.evidence)
