"""envdoctor's own report in a job's log is not taken for the job's failure."""

import pytest

from envdoctor.logs.reader import parse_log
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.render.scheduler import job_lines
from tests.support.reports import finding_with, report_with

UNSCALE = "ValueError: Attempting to unscale FP16 gradients."
FIX = Fix("Upgrade peft, which cannot work", install=("peft>=0.5",), env={"ON_ERROR": "fail", "OLD": None})
WARNING = finding_with(
    id="old-peft",
    severity="warning",
    title="peft cannot load adapters",
    explanation="The job may fail.",
    evidence=(f"the train probe, on cpu: {UNSCALE}",),
    fixes=(FIX,),
)


def printed(*, stopped=False):
    report = report_with(Environment(interpreter="/env/bin/python"), findings=(WARNING, WARNING))
    return job_lines(report, stopped=stopped).splitlines()


@pytest.mark.parametrize("prefix", ["", "0: "])
def test_a_report_before_a_good_run_is_no_failure(prefix):
    log = parse_log([prefix + line for line in (*printed(), "step 1", "done")], "log")
    assert log.failure is None
    assert log.prose == ("step 1", "done")


def test_a_traceback_after_a_report_is_found():
    crash = ["Traceback (most recent call last):", '  File "t.py", line 1, in <module>', "KeyError: 'text'"]
    assert parse_log([*printed(), *crash], "log").failure.headline == "KeyError: 'text'"


def test_a_bare_error_after_a_report_is_found():
    assert "no GPU" in parse_log([*printed(), "error: no GPU was given"], "log").failure.message


@pytest.mark.parametrize("lines", [printed(), [*printed(stopped=True), "Cleaning up"]])
def test_the_evidence_is_read_in_a_report_that_stands_alone_or_stopped_the_job(lines):
    assert UNSCALE in parse_log(lines, "log").excerpt
