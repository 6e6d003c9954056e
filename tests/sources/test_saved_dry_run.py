"""`--from` and `diff` read a report that has a dry run."""

import textwrap

import pytest
from msgspec.structs import replace

import envdoctor
from envdoctor.bugreport.render import bug_report
from envdoctor.diff.flow import run_diff
from envdoctor.model.bug_report import BugReport
from envdoctor.model.dry_run import DryRunChange, Rows
from envdoctor.model.environment import Environment
from envdoctor.model.ids import DRY_RUN_TIMEOUT
from envdoctor.pipeline.request import Request
from envdoctor.render.json_report import json_text
from envdoctor.render.markdown import markdown
from envdoctor.sources.reader import read_texts
from tests.support.reports import browser_text, dry_run_with, finding_with, report_with, terminal_text

ENVIRONMENT = Environment(python="3.11.7", packages={"torch": "2.6.0", "transformers": "4.51.3"}, gpus=())
# Anywhere else in a paste, these would be read as versions, GPUs, job facts or a failure.
MISLEADING = (
    "flash-attn 2.5.8 is stood in for, " + "and so on, " * 12 + "as is peft==0.4.0",
    "GPU: NVIDIA A100-SXM4-80GB",
    "ValueError: deepspeed was refused",
    "precision=fp16 (from train.py)",
)
DRY_RUN = dry_run_with(
    device="simulated-cuda", rows=Rows(5, 9), changes=tuple(DryRunChange("cuda", text) for text in MISLEADING)
)
GAP = "GPU not checked: the CPU answered for CUDA"
FORMS = {
    "terminal": terminal_text,
    "quoted terminal": lambda answer: textwrap.indent(terminal_text(answer), "> "),
    "markdown": markdown,
    "quoted markdown": lambda answer: textwrap.indent(markdown(answer), "> ", lambda _: True),
    "bug report": lambda answer: bug_report(BugReport(answer)),
    "bug report in a browser, folded": lambda answer: browser_text(bug_report(BugReport(answer)).split("<details>")[0]),
    "json": json_text,
}
pytestmark = pytest.mark.parametrize("form", FORMS)


def saved(tmp_path, form, answer, name="saved.txt"):
    (tmp_path / name).write_text(FORMS[form](answer))
    return str(tmp_path / name)


def test_the_dry_run_adds_no_fact_and_nothing_unread(form):
    plain = report_with(ENVIRONMENT, job={"peft": "lora"}, unchecked=(GAP,))
    without, with_it = (read_texts([(FORMS[form](replace(plain, dry_run=run)), "x")]) for run in (None, DRY_RUN))
    assert with_it == without
    assert (with_it.environment.packages, with_it.unread) == (ENVIRONMENT.packages, ())


def test_diff_sees_the_same_environment(form, tmp_path):
    paths = [saved(tmp_path, form, report_with(ENVIRONMENT, dry_run=run), str(bool(run))) for run in (None, DRY_RUN)]
    comparison = run_diff(paths, Request(timeout=60))
    assert (comparison.differences, comparison.unchecked) == ((), ())


@pytest.mark.parametrize("finding_id", ["bad-row", "pad-token-unset", "unexplained-failure"])
def test_its_error_is_kept(form, tmp_path, finding_id):
    error = finding_with(id=finding_id, title="KeyError: 'x'", evidence=("train.py:3 in main: x = row[name]",))
    answer = report_with(ENVIRONMENT, findings=(error,), dry_run=replace(DRY_RUN, completed=False))
    again = envdoctor.check(from_=saved(tmp_path, form, answer))
    assert [found.id for found in again.findings if found.severity == "error"] == [finding_id]


def test_a_timeout_stays_incomplete(form, tmp_path):
    note = finding_with(id=DRY_RUN_TIMEOUT, severity="info", evidence=MISLEADING)
    answer = report_with(ENVIRONMENT, findings=(note,), unchecked=(GAP,), dry_run=replace(DRY_RUN, completed=False))
    again = envdoctor.check(from_=saved(tmp_path, form, answer))
    assert (again.verdict, again.environment.packages) == ("incomplete", ENVIRONMENT.packages)
