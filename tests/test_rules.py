import pytest
from helpers import DATA, finding, problems, refusal, report, run, settings

from envdoctor.diagnose.examples import example_problems
from envdoctor.diagnose.patterns import slow_input
from envdoctor.knowledge.loader import load_rules

SHIPPED = load_rules()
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


@pytest.mark.parametrize("rule_id", SHIPPED)
def test_a_shipped_rule_meets_its_examples_and_has_sources_and_a_fix(rule_id):
    assert list(example_problems(SHIPPED[rule_id])) == []
    assert SHIPPED[rule_id].sources
    assert SHIPPED[rule_id].fix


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
        answer = judged(self.OLD, "--job", DATA / "fsdp.yaml", quantization="4bit")
        assert (answer["status"], answer["verdict"], answer["findings"][0]["id"]) == (1, "broken", self.RULE)
        assert answer["findings"][0]["fixes"][0]["install"] == ["bitsandbytes>=0.43.0"]
        assert f"distributed=fsdp, from {DATA / 'fsdp.yaml'}" in answer["findings"][0]["evidence"]

    def test_it_is_silent_on_the_cure(self):
        answer = judged("bitsandbytes==0.43.0 transformers==4.42.4", "--job", DATA / "fsdp.yaml", quantization="4bit")
        assert (answer["status"], "bitsandbytes" in str(answer["findings"])) == (0, False)

    def test_an_unknown_job_makes_it_a_hazard(self):
        hazard = finding(judged(self.OLD), self.RULE)
        assert hazard["severity"] == "info"
        assert hazard["evidence"][0] == "if quantization=4bit and (distributed=fsdp/fsdp2 or zero_stage=3)"

    @pytest.mark.parametrize("facts", [{"quantization": "8bit"}, {"distributed": "ddp"}])
    def test_another_job_rules_it_out(self, facts):
        assert self.RULE not in str(judged(self.OLD, **facts)["findings"])

    def test_a_pre_release_of_the_cure_is_only_likely(self):
        found = finding(
            judged("bitsandbytes==0.43.0.dev0 transformers==4.42.4", quantization="4bit", zero_stage=3), self.RULE
        )
        assert (found["severity"], found["certainty"]) == ("warning", "likely")

    def test_it_can_be_ignored(self):
        assert judged(self.OLD, "--ignore", self.RULE, quantization="4bit", zero_stage=3)["verdict"] == "ready"


@pytest.mark.parametrize(
    ("peft", "expected"),
    [
        ("0.2.0", {"fp16-lora-evaluation": "error"}),
        ("0.3.0", {}),
        ("0.4.0", {"fp16-lora-evaluation-reported": "warning"}),
    ],
)
def test_fp16_lora_evaluation(peft, expected):
    assert problems(judged(f"peft=={peft}", peft="lora", weights_dtype="fp16", evaluation="true")) == expected


def test_the_newest_stack_has_no_hazard_to_mention():
    assert report("--no-probes")["findings"] == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sites_rule_fires(site, encoding):
    found = finding(judged("datasets==3.1.0", "--rules", site(encoding=encoding), nodes=4), "site-datasets")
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
        ("[[fix]]", '[[symptom]]\npattern = "("\n[[fix]]', "symptom[0].pattern"),
    ],
)
def test_a_malformed_rule_is_refused_with_file_and_key(site, right, wrong, key):
    message = refusal("rules", "test", site(SITE_RULE.replace(right, wrong)))
    assert "site-datasets.toml" in message
    assert key in message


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
