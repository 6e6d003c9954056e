import io
import re
import runpy
from pathlib import Path

import pytest

import envdoctor
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.ignoring import unknown_id_notes
from envdoctor.pipeline.checks import BUILT_IN_IDS
from envdoctor.render.rules import write_rule_list
from envdoctor.rulebook.examples import example_problems
from envdoctor.rulebook.loader import load_folder, load_rules
from envdoctor.rulebook.slow_patterns import slow_input
from tests.support.cli import DATA, finding, problems, refusal, report, run, settings

SHIPPED = load_rules()
ROOT = Path(__file__).parents[2]
SITE_RULE = """\
schema = 1
title = "Our scratch disks corrupt [bold]Arrow[/bold] files"
severity = "error"
basis = "reported"
explanation = "Known here."

[when]
packages = { datasets = ">=3,<4" }
job = { nodes = ">=2" }

[[fix]]
summary = "Use datasets 2"
install = ["datasets<3"]
env = { HF_DATASETS_CACHE = "/local/my cache", HF_HOME = "" }

[[example]]
fires = true
packages = { datasets = "3.0.0" }
job = { nodes = 2 }

[[example]]
fires = false
packages = { datasets = "4.0.0" }
job = { nodes = 2 }
"""


@pytest.fixture
def site(tmp_path):
    def write(text=SITE_RULE, name="site-datasets", encoding="utf-8"):
        (tmp_path / "site").mkdir(exist_ok=True)
        (tmp_path / "site" / f"{name}.toml").write_text(text, encoding=encoding)
        return tmp_path / "site"

    return write


def judged(paste, *arguments, **facts):
    return report("--from", "-", *arguments, *settings(**facts), stdin=paste.replace(" ", "\n"))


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


@pytest.mark.parametrize("pattern", [r"(a+)+$", r"^size: (\w+\s?)+$", r"got .* and .* and .* and .*!", r"([x-z]+)*!"])
def test_a_pattern_that_backtracks_is_found(pattern):
    assert slow_input(pattern)


def test_rules_test_fails_a_slow_pattern(site):
    done = run("rules", "test", site(SITE_RULE.replace("[[fix]]", "[[symptom]]\npattern = '(a+)+$'\n[[fix]]")))
    assert (done.returncode, "site-datasets: symptom[0].pattern takes over" in done.stdout) == (1, True)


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

    def test_it_is_silent_on_the_cure(self):
        answer = judged("bitsandbytes==0.43.0 transformers==4.42.4", "--job", DATA / "fsdp.yaml", quantization="4bit")
        assert (answer["status"], "bitsandbytes" in str(answer["findings"])) == (0, False)

    def test_an_unknown_job_makes_it_a_hazard(self):
        hazard = finding(judged(self.OLD), self.RULE)
        assert hazard["severity"] == "info"
        assert hazard["condition"] == "quantization=4bit and (distributed=fsdp/fsdp2 or zero_stage=3)"

    @pytest.mark.parametrize("facts", [{"quantization": "8bit"}, {"distributed": "ddp"}])
    def test_another_job_rules_it_out(self, facts):
        assert self.RULE not in str(judged(self.OLD, **facts)["findings"])

    def test_a_pre_release_of_the_cure_is_only_likely(self):
        found = finding(
            judged("bitsandbytes==0.43.0.dev0 transformers==4.42.4", quantization="4bit", distributed="fsdp"), self.RULE
        )
        assert (found["severity"], found["certainty"]) == ("warning", "likely")

    def test_it_can_be_ignored(self):
        answer = judged(self.OLD, "--ignore", self.RULE, quantization="4bit", distributed="fsdp")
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
    assert problems(judged(f"peft=={peft}", peft="lora", weights_dtype="fp16", evaluation="true")) == expected


def test_the_newest_stack_has_no_hazard_to_mention():
    assert report("--no-probes")["findings"] == []


@pytest.fixture
def mentioned(tmp_path):
    def check(paste, **facts):
        (tmp_path / "paste").write_text(paste.replace(" ", "\n"))
        return {each.id: each.severity for each in envdoctor.check(from_=tmp_path / "paste", set=facts).findings}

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
    assert mentioned(paste, **facts).keys().isdisjoint(SHIPPED)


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sites_rule_fires(site, encoding):
    folder = site(SITE_RULE.replace("/local/my cache", "cache"), encoding=encoding)  # JSON withholds a private path
    found = finding(judged("datasets==3.1.0", "--rules", folder, nodes=4), "site-datasets")
    assert (found["severity"], found["fixes"][0]["env"]["HF_HOME"]) == ("error", None)


def test_a_sites_rule_is_printed_as_text_with_commands_to_paste(site):
    text = run("--from", "-", "--rules", site(), *settings(nodes=2), stdin="datasets==3.1.0").stdout
    for expected in (
        "[bold]Arrow[/bold]",
        "python -m pip install 'datasets<3'",
        "export 'HF_DATASETS_CACHE=/local/my cache'",
    ):
        assert expected in text


def test_a_sites_rule_replaces_a_shipped_one(site):
    folder = site(name="fp16-lora-evaluation")
    assert problems(judged("peft==0.2.0", "--rules", folder, peft="lora", weights_dtype="fp16")) == {}


@pytest.mark.parametrize(
    ("right", "wrong", "key"),
    [
        ('severity = "error"', 'severity = "fatal"', "severity"),
        ('basis = "reported"', "", "basis"),
        ("schema = 1", "schema = 2", "schema"),
        ("schema = 1", "schema = ", "line 1"),
        ("schema = 1", 'schema = 1\nprobe = "bakward"', "probe: unknown probe 'bakward'"),
        ("schema = 1", "schema = 1\nlast_resort = true", "last_resort"),
        ("[when]", "[wehn]", "wehn"),
        ('packages = { datasets = ">=3', 'pakages = { datasets = ">=3', "pakages"),
        ('">=3,<4"', '"3 to 4"', "when.packages.datasets"),
        ('nodes = ">=2"', "nods = 2", "when.job.nods"),
        ('nodes = ">=2"', 'precision = "fp61"', "when.job.precision"),
        ("[when]", '[when]\nany = [{ gpu = { capability = "old" } }]', "when.any[0].gpu.capability"),
        ("[when]", '[when]\nvariables = { HF_TOKEN = "x" }', "when.variables"),
        ('["datasets<3"]', '["--index-url=https://example.org"]', "fix[0].install"),
        ("[[fix]]", '[[fix]]\nkeep = ["--pre"]', "fix[0].keep"),
        ("[[fix]]", '[[fix]]\nenv_add = { "A; rm" = "x" }', "fix[0].env_add"),
        ("[[fix]]", '[[symptom]]\npattern = "("\n[[fix]]', "symptom[0].pattern"),
    ],
)
def test_a_malformed_rule_is_refused_with_file_and_key(site, right, wrong, key):
    with pytest.raises(EnvdoctorError, match=f"site-datasets.toml.*{re.escape(key)}"):
        load_folder(site(SITE_RULE.replace(right, wrong)))


def test_rules_test_refuses_a_malformed_rule(site):
    assert "site-datasets.toml" in refusal("rules", "test", site(SITE_RULE.replace("[when]", "[wehn]")))


def test_rules_test_finds_an_example_that_does_not_hold(site):
    assert run("rules", "test", site()).returncode == 0
    done = run("rules", "test", site(SITE_RULE.replace("<4", "<5")))
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "site-datasets: example[1] should not fire, and does")
    assert "no example that fires" in run("rules", "test", site(SITE_RULE.partition("[[example]]")[0])).stdout


def test_rules_list_and_show(site):
    listed = [line.split()[1] for line in run("rules", "--rules", site()).stdout.splitlines()]
    assert listed == sorted([*SHIPPED, "site-datasets"])
    shown = run("rules", "show", "site-datasets", "--rules", site()).stdout
    assert "datasets is >=3,<4 and nodes is >=2" in shown
    assert "Did you mean 'bitsandbytes-fsdp-4bit'" in refusal("rules", "show", "bitsandbytes-fsdp")


def test_a_missing_folder_is_refused(tmp_path):
    assert "not a folder" in refusal("--rules", tmp_path / "gone")


def test_a_terminal_gets_a_list_that_fits_and_a_hint():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    write_rule_list(SHIPPED, screen := Terminal())
    text = re.sub(r"\x1b\[[\d;]*m", "", screen.getvalue())
    assert max(map(len, text.splitlines())) <= 120
    assert f"{len(SHIPPED)} rules." in text


@pytest.mark.parametrize(
    ("ignored", "notes"),
    [
        (["driver-too-old", "unmet-requirement"], []),
        (["driver-to-old"] * 2, ["no finding has the id 'driver-to-old'; did you mean 'driver-too-old'?"]),
        (["NAME_MISSING"], ["no finding has the id 'NAME_MISSING'; did you mean 'name-missing'?"]),
        (["\x1b[2J"], ["no finding has the id '\\x1b[2J'"]),
    ],
)
def test_an_unknown_id_gets_a_note(ignored, notes):
    assert unknown_id_notes(ignored, BUILT_IN_IDS.union(SHIPPED)) == notes
