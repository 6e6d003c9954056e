"""The shipped rules meet their examples and their catalogue, and are raised only where the facts point at them."""

import re
import runpy
from pathlib import Path

import pytest

import envdoctor
from envdoctor.rulebook.examples import example_problems
from envdoctor.rulebook.loader import load_rules
from envdoctor.rulebook.slow_patterns import slow_input
from tests.support.cli import DATA, finding, problems, report, settings
from tests.support.rules import report_on_paste

SHIPPED = load_rules()
ROOT = Path(__file__).parents[2]


def test_every_shipped_rule_meets_its_examples():
    assert [f"{rule_id}: {problem}" for rule_id, rule in SHIPPED.items() for problem in example_problems(rule)] == []


def test_every_shipped_rule_has_sources_and_a_fix():
    assert [rule_id for rule_id, rule in SHIPPED.items() if not (rule.sources and rule.fix)] == []


def test_the_catalogue_is_up_to_date():
    written = (ROOT / "docs" / "catalogue.md").read_text(encoding="utf-8")
    is_current = written == runpy.run_path(ROOT / "tools" / "catalogue.py")["page"]()  # a diff this long is slow
    assert is_current, "run: python -m tools.catalogue"


def test_the_catalogue_has_one_whole_row_for_each_rule():
    lines = (ROOT / "docs" / "catalogue.md").read_text(encoding="utf-8").splitlines()
    rows = [re.split(r"(?<!\\)\|", line) for line in lines if line.startswith("| [")]
    assert sorted(re.search(r"\[(.+?)\]", cells[1])[1] for cells in rows) == sorted(SHIPPED)
    assert {len(cells) for cells in rows} == {8}


def test_no_shipped_pattern_is_slow():
    patterns = {symptom.pattern for rule in SHIPPED.values() for symptom in rule.symptom if symptom.pattern}
    assert [pattern for pattern in patterns if slow_input(pattern)] == []


class TestFourBitFsdp:
    OLD, RULE = "bitsandbytes==0.41.1 transformers==4.42.4", "bitsandbytes-fsdp-4bit"

    def test_it_is_an_error_with_its_evidence(self):
        answer = report(
            "--from",
            "-",
            "--job",
            "fsdp.yaml",
            *settings(quantization="4bit"),
            stdin=self.OLD.replace(" ", "\n"),
            cwd=DATA,
        )
        assert (answer["status"], answer["verdict"], answer["findings"][0]["id"]) == (1, "broken", self.RULE)
        assert answer["findings"][0]["fixes"][0]["install"] == ["bitsandbytes>=0.43.0"]
        assert "distributed=fsdp, from fsdp.yaml" in answer["findings"][0]["evidence"]

    def test_it_is_silent_on_the_fixed_release(self):
        answer = report_on_paste(
            "bitsandbytes==0.43.0 transformers==4.42.4", "--job", DATA / "fsdp.yaml", quantization="4bit"
        )
        assert answer["status"] == 0
        assert "bitsandbytes" not in str(answer["findings"])

    def test_an_unknown_job_makes_it_a_hazard(self):
        hazard = finding(report_on_paste(self.OLD), self.RULE)
        assert hazard["severity"] == "info"
        assert hazard["condition"] == "quantization=4bit and (distributed=fsdp/fsdp2 or zero_stage=3)"

    @pytest.mark.parametrize("facts", [{"quantization": "8bit"}, {"distributed": "ddp"}])
    def test_another_job_rules_it_out(self, facts):
        assert self.RULE not in str(report_on_paste(self.OLD, **facts)["findings"])

    def test_a_pre_release_of_the_fixed_release_is_only_likely(self):
        found = finding(
            report_on_paste("bitsandbytes==0.43.0.dev0 transformers==4.42.4", quantization="4bit", distributed="fsdp"),
            self.RULE,
        )
        assert (found["severity"], found["certainty"]) == ("warning", "likely")

    def test_it_can_be_ignored(self):
        answer = report_on_paste(self.OLD, "--ignore", self.RULE, quantization="4bit", distributed="fsdp")
        assert (answer["status"], problems(answer)) == (0, {})


@pytest.mark.parametrize(
    ("peft", "expected"),
    [
        ("0.2.0", {"fp16-lora-evaluation": "warning"}),
        ("0.3.0", {}),
        ("0.4.0", {"fp16-lora-evaluation-reported": "warning"}),
    ],
)
def test_fp16_lora_evaluation(peft, expected):
    assert problems(report_on_paste(f"peft=={peft}", peft="lora", weights_dtype="fp16", evaluation="true")) == expected


def test_the_newest_stack_has_no_hazard_to_mention():
    assert report("--no-probes")["findings"] == []


@pytest.fixture
def mentioned(tmp_path):
    def check(paste, **facts):
        (tmp_path / "paste").write_text(paste.replace(" ", "\n"))
        findings = envdoctor.check(from_=tmp_path / "paste", set=facts).findings
        return {found.id: found.severity for found in findings}

    return check


@pytest.mark.parametrize("facts", [{}, {"peft": "lora", "quantization": "4bit", "precision": "bf16"}])
@pytest.mark.parametrize(
    "paste",
    [
        "transformers==5.0.0 peft==0.18.1",
        "transformers==4.52.4 peft==0.15.2 bitsandbytes==0.46.0",
        "torch==2.6.0 transformers==4.51.3 peft==0.15.2 accelerate==1.6.0 bitsandbytes==0.45.5",
    ],
)
def test_a_partial_paste_brings_no_guess_at_an_old_package_or_an_unusual_machine(mentioned, paste, facts):
    assert mentioned(paste, **facts).keys() & SHIPPED.keys() == set()


def test_an_unlisted_torch_may_be_the_newest(mentioned):
    assert mentioned("transformers==4.46.3", resume=True)["resume-weights-only"] == "info"


@pytest.mark.parametrize(
    ("paste", "facts"),
    [
        ("transformers==5.0.0 bitsandbytes==0.45.5", {"quantization": "8bit"}),
        ("peft==0.19.1 torchao==0.10.0", {"peft": "lora"}),
    ],
)
def test_a_refused_version_is_one_error(mentioned, paste, facts):
    assert list(mentioned(paste, **facts).values()).count("error") == 1
