"""A dry run's report quotes the job's source, data and paths. What is private in them stays out of what is posted."""

import pytest

from envdoctor.model.dry_run import DryRunChange
from envdoctor.redaction.redactor import redacted
from tests.support.reports import dry_run_with, finding_with, report_with


def shown(text):
    """The text as a title, as evidence, and as the detail of a change."""
    dry_run = dry_run_with(changes=(DryRunChange("files", text),))
    answer = redacted(report_with(findings=(finding_with(title=text, evidence=(text,)),), dry_run=dry_run))
    return {answer.findings[0].title, *answer.findings[0].evidence, answer.dry_run.changes[0].detail}


@pytest.mark.parametrize(
    ("text", "private"),
    [
        ('train.py:3 in main: login("hf_' + "Ab1" * 11 + '")', "Ab1Ab1"),
        ('train.py:3 in main: wandb.login("tulip77x")', "tulip77x"),
        ('train.py:3 in main: db = connect("warehouse", "marzipan")', "marzipan"),
        ('train.py:3 in main: load(name, token="marzipan")', "marzipan"),
        ('train.py:3 in main: key = os.environ.get("HF_TOKEN", "marzipan")', "marzipan"),
        ("ValueError: could not convert string to float: 'Ada Quill, 12 Elm Street'", "Quill"),
        ("ValueError: invalid literal for int() with base 10: '078-05-1120'", "1120"),
        ("""ValueError: bad row {'text': "Ada's biopsy was benign", 'label': None}""", "biopsy"),
        ("ValueError: bad row ['患者の記録']", "患者"),
        ("ValueError: can't parse b'Dear Mrs Quill, your bal...", "Quill"),
        ("KeyError: 'ada@quillcorp.com'", "quillcorp"),
        ("A write to /home/adaq/projects/merger/out was redirected", "merger"),
        ("A write to /home/adaq/out was redirected", "adaq"),
    ],
)
def test_private_text_is_hidden(text, private):
    assert [result for result in shown(text) if private in result] == []


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'eval_rougeLsum'",
        "AttributeError: 'SentimentHead' object has no attribute 'frobnicate'",
        "FileNotFoundError: [Errno 2] No such file or directory: 'data/reviews.jsonl'",
        'train.py:41 in score: return {"f1": f1(labels, predictions["logits"])}',
        "ValueError: you didn't pass an `eval_dataset`, and the Trainer can't evaluate",
        "ValueError: activate padding with 'padding=True' 'truncation=True'",
        "meta-llama/Llama-3.1-8B is 64 wide, not 4,096",
    ],
)
def test_what_locates_the_fault_stays(text):
    assert shown(text) == {text}
