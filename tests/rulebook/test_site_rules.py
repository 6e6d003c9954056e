"""A site's own rules are validated, tested, listed and raised."""

import io
import re

import pytest

from envdoctor.model.errors import EnvdoctorError
from envdoctor.render.rules import write_rule_list
from envdoctor.rulebook.loader import load_folder, load_rules
from envdoctor.rulebook.slow_patterns import slow_input
from tests.support.cli import finding, problems, refusal, run, settings
from tests.support.rules import report_on_paste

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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sites_rule_fires(site, encoding):
    folder = site(SITE_RULE.replace("/local/my cache", "cache"), encoding=encoding)  # JSON withholds a private path
    found = finding(report_on_paste("datasets==3.1.0", "--rules", folder, nodes=4), "site-datasets")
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
    assert problems(report_on_paste("peft==0.2.0", "--rules", folder, peft="lora", weights_dtype="fp16")) == {}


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
        ("[[fix]]", '[[symptom]]\nexception = "WrongResult"\n[[fix]]', "symptom[0]: a symptom needs"),
        ("[[fix]]", '[[symptom]]\nassertion = "adapter-emty"\n[[fix]]', "symptom[0].assertion: unknown probe"),
        ("fires = true", 'fires = true\nassertion = "adapter-empty"', "example[0].assertion: the example must"),
        ("fires = true", 'fires = true\nerror = "no good"\nassertion = "nothing"', "example[0].assertion: unknown"),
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


@pytest.mark.parametrize("pattern", [r"(a+)+$", r"^size: (\w+\s?)+$", r"got .* and .* and .* and .*!", r"([x-z]+)*!"])
def test_a_pattern_that_backtracks_is_found(pattern):
    assert slow_input(pattern)


def test_rules_test_fails_a_slow_pattern(site):
    done = run("rules", "test", site(SITE_RULE.replace("[[fix]]", "[[symptom]]\npattern = '(a+)+$'\n[[fix]]")))
    assert done.returncode == 1
    assert "site-datasets: symptom[0].pattern takes over" in done.stdout


def test_a_terminal_gets_a_list_that_fits_and_a_hint():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    write_rule_list(SHIPPED, screen := Terminal())
    text = re.sub(r"\x1b\[[\d;]*m", "", screen.getvalue())
    assert max(map(len, text.splitlines())) <= 120
    assert f"{len(SHIPPED)} rules." in text
