"""The wording that the terminal and Markdown share."""

import pytest
from msgspec.structs import replace

from envdoctor.model.environment import Environment, Gpu, NvmlProblem
from envdoctor.model.probe import ProbeResult
from envdoctor.render.markdown import markdown
from envdoctor.render.summary import fact_rows, verdict_line
from envdoctor.sources.reader import read_texts
from tests.support.reports import finding_with, report_with, terminal_text


@pytest.mark.parametrize(
    ("finding_id", "certainty", "shown"),
    [
        ("name-missing", "known", ""),
        ("name-missing", "likely", ", likely"),
        ("name-missing", "confirmed", ", confirmed"),
        ("unexplained-failure", "confirmed", ""),
        ("unexplained-failure", "likely", ""),
    ],
)
def test_the_certainty_is_shown_only_where_it_tells_something(finding_id, certainty, shown):
    answer = report_with(findings=(finding_with(id=finding_id, certainty=certainty),))
    assert f"T [{finding_id}{shown}]\n" in terminal_text(answer)
    assert f"T (`{finding_id}`{shown})\n" in markdown(answer)


@pytest.mark.parametrize(
    ("fields", "row"),
    [
        ({"gpus": ()}, "none"),
        ({"gpus": (), "gpus_hidden": 2}, "none: CUDA_VISIBLE_DEVICES hides all 2 GPUs"),
        ({"gpus": (), "nvml_problem": NvmlProblem("failed", "it broke")}, "none: it broke"),
        ({"nvml_problem": NvmlProblem("failed", "it broke")}, "unknown: it broke"),
        ({"gpus": (Gpu("T4", "7.5", 15360),) * 2}, "2 x T4 (capability 7.5, 15 GiB)"),
        ({}, None),
    ],
)
def test_the_gpu_row(fields, row):
    assert dict(fact_rows(report_with(Environment(**fields)))).get("GPU") == row


def test_a_gpu_of_unknown_size_is_said_to_leave_memory_unchecked():
    answer = report_with(Environment(gpus=(Gpu("A100", "8.0"),)), job={"parameters": 70 * 10**9})
    assert "the GPU's memory is unknown" in dict(fact_rows(answer))["Memory"]


def test_the_verdict_line_counts_the_probes():
    outcomes = {"imports": "passed", "eval": "timeout", "fsdp": "skipped"}
    probes = tuple(ProbeResult(name=name, status=status) for name, status in outcomes.items())
    assert verdict_line(report_with(probes=probes, unchecked=("The eval probe did not finish.",))) == (
        "nothing wrong so far. The eval probe did not finish. "
        "1 probe passed on the CPU, 1 timed out, 1 skipped; your code and data were not run."
    )


@pytest.mark.parametrize("assumed", ["precision", "peft"])
def test_stated_and_assumed_facts_of_one_source_read_back_as_they_were(assumed):
    job = {"precision": "bf16", "peft": "lora"}
    answer = replace(
        report_with(Environment(packages={"torch": "2.8.0"}), job=job),
        job_sources=dict.fromkeys(job, "run.sh"),
        job_assumed=(assumed,),
    )
    read_back = read_texts([(markdown(answer), "report.md")]).job
    assert read_back.facts == job
    assert job.keys() - read_back.without_assumptions().facts.keys() == {assumed}
