"""What the renderers print, `--from` reads back. These tests fail if the two part."""

import io
import textwrap
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from envdoctor.fix.render import plan_markdown, write_plan
from envdoctor.model.environment import Environment, Gpu
from envdoctor.model.finding import Certainty, Fix
from envdoctor.model.plan import Change, Plan, Repair
from envdoctor.model.probe import ProbeResult
from envdoctor.model.report import Ignored
from envdoctor.model.report_format import PlanState
from envdoctor.render.markdown import markdown
from envdoctor.sources.reader import read_texts
from tests.support.cli import DATA, problems, report
from tests.support.reports import browser_text, finding_with, report_with, terminal_text

# The made-up machine and job of the reports in data/printed/, whose terminal text has the facts before the findings.
ENVIRONMENT = Environment(
    python="3.11.7",
    platform="linux",
    machine="x86_64",
    glibc="2.35",
    driver="550.54.15",
    driver_cuda="12.4",
    gpus=(Gpu("Tesla T4", "7.5", 15360),) * 2,
    packages={
        "torch": "2.3.1",
        "transformers": "4.51.3",
        "peft": "0.11.1",
        "accelerate": "0.34.2",
        "bitsandbytes": "0.43.1",
        "trl": "0.9.6",
        "deepspeed": "0.14.4",
    },
)
JOB = {
    "precision": "fp16",
    "peft": "lora",
    "gradient_accumulation": 4,
    "batch_size": 8,
    "sequence_length": 2048,
    "gradient_checkpointing": True,
}
FORMS = {
    "terminal": terminal_text,
    "quoted terminal": lambda answer: textwrap.indent(terminal_text(answer), "> "),
    "coloured terminal": lambda answer: textwrap.indent(terminal_text(answer), "\x1b[1m"),
    "markdown": markdown,
    "quoted markdown": lambda answer: textwrap.indent(markdown(answer), "> ", lambda _: True),
}


@pytest.fixture(params=FORMS, scope="module")
def printed(request):
    return FORMS[request.param]


def read_back(text):
    return read_texts([(text, "paste")])


def saved_problems(text):
    return {finding.id: finding.severity for saved in read_back(text).saved for finding in saved.findings}


def saved_gaps(text):
    return [gap for saved in read_back(text).saved for gap in saved.unchecked]


def test_the_facts_read_back(printed):
    live = replace(ENVIRONMENT, interpreter="/opt/windows/arm64/3.9/bin/python", gpus_hidden=1)
    sources = dict.fromkeys(JOB, "train.yaml") | {"resume": "a default"}
    answer = report_with(live, job=JOB | {"resume": False}, job_sources=sources, job_assumed=("resume",))
    pasted = read_back(printed(answer))
    assert pasted.environment == ENVIRONMENT
    assert pasted.job.facts == answer.job
    assert {key: source.name for key, source in pasted.job.sources.items()} == sources
    assert pasted.job.assumed == {"resume"}
    assert pasted.saved == ()


@pytest.mark.parametrize("gpus_hidden", [0, 2])
def test_a_machine_without_a_gpu_reads_back(printed, gpus_hidden):
    answer = report_with(replace(ENVIRONMENT, gpus=(), gpus_hidden=gpus_hidden))
    assert read_back(printed(answer)).environment.gpus == ()


@pytest.mark.parametrize("certainty", get_args(Certainty))
@pytest.mark.parametrize("severity", ["error", "warning"])
def test_a_finding_reads_back(printed, severity, certainty):
    title = "A title that is so long, with its `marks` and [brackets], that a terminal must wrap it " * 2 + "twice"
    finding = finding_with(id="an-id", severity=severity, certainty=certainty, title=title)
    [saved] = read_back(printed(report_with(ENVIRONMENT, findings=(finding,)))).saved
    assert [(found.id, found.severity, found.title) for found in saved.findings] == [("an-id", severity, title)]


def test_a_finding_reads_back_as_a_browser_shows_it():
    text = browser_text(markdown(report_with(ENVIRONMENT, findings=(finding_with(id="an-id"),))))
    assert saved_problems(text) == {"an-id": "error"}


def test_a_report_above_a_freeze_reads_back(printed):
    freeze = "".join(f"package-{number}==1.0\n" for number in range(50))
    text = printed(report_with(ENVIRONMENT, job=JOB, findings=(finding_with(id="an-id"),))) + freeze
    assert saved_problems(text) == {"an-id": "error"}
    assert read_back(text).job.facts == JOB


def test_ignored_findings_read_back(printed):
    ignored = (Ignored("one-id", "error", "--ignore"), Ignored("a-note", "info", "--ignore"))
    ignored += (Ignored("other-id", "warning", "pyproject.toml"),)
    text = printed(report_with(ENVIRONMENT, ignored=ignored))
    assert saved_problems(text) == {"one-id": "error", "other-id": "warning"}


def test_an_incomplete_report_has_a_gap(printed):
    assert len(saved_gaps(printed(report_with(ENVIRONMENT, unchecked=("Something was skipped",))))) == 1


def test_what_was_not_exercised_is_no_gap():
    probe = ProbeResult(name="job", status="passed", not_exercised={"batch_size": "it is at toy size"})
    answer = report_with(ENVIRONMENT, job=JOB, probes=(probe,), unchecked=("Something was skipped",))
    assert saved_gaps(markdown(answer)) == ["Something was skipped"]


MISLEADING = [
    "peft 0.1.0",
    "numpy 1.0.0 is installed",
    "datasets==1.0.0",
    "GPU: NVIDIA H100",
    "I also tried:",
    "I can't reproduce it",
    "ValueError: bad",
    "warnings: no error, 1 warning.",
    "verified: the plan passed the check",
    "Ignored: made-up (error), by --ignore.",
    "Gap: made up",
    "error    Made up [made-up, known]",
    "x" * 100,
]


@given(st.lists(st.sampled_from(MISLEADING), min_size=1, max_size=4).map(" ".join))
def test_nothing_that_a_finding_says_is_read(printed, text):
    says = {"title": text, "explanation": text, "evidence": ("first", text), "condition": text, "fixes": (Fix(text),)}
    findings = (finding_with(id="an-id", **says), finding_with(id="a-note", severity="info", **says))
    environment = replace(ENVIRONMENT, gpus=None)
    printed_text = printed(report_with(environment, findings=findings))
    pasted = read_back(printed_text)
    assert pasted.environment == environment
    assert pasted.unread == ()
    assert pasted.with_failure == ()
    assert saved_problems(printed_text) == {"an-id": "error"}
    assert saved_gaps(printed_text) == []


CHANGES = (Change("peft", "0.11.1", "0.12.0"),)
PLANS = {
    "nothing to fix": Plan(),
    "no plan": Plan(remaining=(finding_with(id="an-id"),)),
    "unresolved": Plan(changes=CHANGES, resolved=False),
    "unverified": Plan(changes=CHANGES),
    "verified": Plan(changes=CHANGES, verified=True),
    "declined": Plan(changes=CHANGES, outcome="declined"),
    "applied": Plan(changes=CHANGES, outcome="applied"),
    "restored": Plan(changes=CHANGES, outcome="restored"),
}


@pytest.mark.parametrize("state", get_args(PlanState))
def test_every_plan_is_recognised_as_one(state):
    repair = Repair(report_with(ENVIRONMENT), PLANS[state])
    write_plan(repair, terminal := io.StringIO())
    assert terminal.getvalue().splitlines()[-1].startswith(f"{state}: ")
    for text in (terminal.getvalue(), f"{plan_markdown(repair)}\npeft==0.11.1"):
        [gap] = saved_gaps(text)
        assert "a plan of `envdoctor fix`" in gap


@pytest.mark.parametrize(
    "line", ["verified: it works for me", "warnings: 3 warnings generated", "error: no file (skipped)"]
)
def test_another_programs_line_is_no_verdict(line):
    assert read_back(f"peft version: 0.11.1\n{line}").saved == ()


@pytest.mark.parametrize("name", ["report.txt", "report.md", "plan.txt"])
def test_the_facts_of_a_stored_report_read_back(name):
    pasted = read_back((DATA / "printed" / name).read_text())
    assert pasted.environment == ENVIRONMENT
    assert pasted.job.facts.items() >= JOB.items()


@pytest.mark.parametrize("name", ["report.txt", "report.md"])
def test_the_findings_of_a_stored_report_read_back(name):
    assert problems(report("--from", DATA / "printed" / name)) == {"name-missing": "error", "keyword-unknown": "error"}


def test_the_gaps_of_a_stored_report_and_plan_read_back():
    assert saved_gaps((DATA / "printed" / "report.md").read_text()) == [
        "absent.py, named in the launch command, was not found, so what it sets is unknown"
    ]
    [gap] = saved_gaps((DATA / "printed" / "plan.txt").read_text())
    assert "a plan of `envdoctor fix`" in gap
