"""When a rule that is true is an error, and when it is less."""

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from msgspec.structs import replace
from packaging.version import Version

from envdoctor.failures.explain import explanations
from envdoctor.hardware.gpu_models import gpu_named
from envdoctor.model.environment import TRAINER, Environment, Origin, TorchBuild
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.failure import Failure
from envdoctor.model.job import Job
from envdoctor.model.source import Source
from envdoctor.rulebook.doubts import possible_releases
from envdoctor.rulebook.examples import example_facts
from envdoctor.rulebook.forecast import forecast
from envdoctor.rulebook.loader import load_folder, load_rules
from tests.support.cli import finding, problems, report, run, settings

SHIPPED = load_rules()
FORECAST_ERRORS = {name: rule for name, rule in SHIPPED.items() if rule.severity == "error" and not rule.needs_symptom}
SITE_RULE = """\
schema = 1
title = "Our peft is broken"
severity = "error"
basis = "reported"
explanation = "Known here."

[when]
packages = { peft = "<0.10" }
"""


def stack(pins, **facts):
    packages = dict(pin.split("==") for pin in pins.split())
    return Environment(**{"packages": packages, "packages_complete": True, **facts})


def severity(rule, environment, **facts):
    """Returns the severity of a rule, given by id or as a Rule, or None if it is not raised."""
    rule = SHIPPED[rule] if isinstance(rule, str) else rule
    found = forecast(rule, environment, Job.stated_by(Source("other", "the test"), facts))
    return found and found.severity


@pytest.fixture
def site_rule(tmp_path):
    def load(more="", text=SITE_RULE):
        (tmp_path / "ours.toml").write_text(text + more)
        return load_folder(str(tmp_path))["ours"]

    return load


class TestShippedErrorsHaveProof:
    def test_none_rests_on_a_report_alone(self):
        assert [name for name, rule in FORECAST_ERRORS.items() if rule.basis == "reported"] == []

    def test_none_is_an_error_in_an_example_where_the_job_imports_none_of_its_packages(self):
        raised = []
        for name, rule in FORECAST_ERRORS.items():
            examples = [example for example in rule.example if example.fires and not example.error]
            for environment, job in (example_facts(example) for example in examples):
                libraries = tuple(package for package in rule.when.packages if package != "torch")
                if libraries and forecast(rule, replace(environment, not_imported=libraries), job):
                    raised.append(name)
        assert raised == []

    def test_one_about_an_optional_package_says_what_makes_the_job_reach_it(self):
        in_every_job = {"torch", "transformers", "accelerate", "numpy", "tokenizers", "safetensors", "huggingface-hub"}
        on_versions_alone = [
            name
            for name, rule in FORECAST_ERRORS.items()
            if rule.when.packages.keys() - in_every_job
            and not (rule.reached or rule.when.job or any(branch.job for branch in rule.when.any))
        ]
        assert on_versions_alone == []


@pytest.mark.parametrize(
    ("rule", "pins", "facts", "error"),
    [
        ("torchao-needs-int1", "torch==2.5.1 transformers==4.49.0 torchao==0.13.0", {"peft": "none"},
         "AttributeError: module 'torch' has no attribute 'int1'"),
        ("torchtune-nf4-moved", "torchtune==0.6.1 torchao==0.18.0", {"framework": "axolotl"},
         "ModuleNotFoundError: No module named 'torchao.dtypes.nf4tensor'"),
        ("vllm-aimv2-registered-twice", "vllm==0.9.2 transformers==4.54.0", {"trainer": "sft"},
         "ValueError: 'aimv2' is already used by a Transformers config, pick another name."),
        ("bitsandbytes-int8-state-removed", "peft==0.13.2 bitsandbytes==0.45.0",
         {"framework": "unsloth", "quantization": "8bit", "peft": "lora"},
         "AttributeError: 'MatmulLtState' object has no attribute 'memory_efficient_backward'"),
    ],
)  # fmt: skip
def test_a_rule_that_forecasts_no_error_is_one_once_its_symptom_is_seen(rule, pins, facts, error):
    assert severity(rule, stack(pins), **facts) != "error"
    found = explanations(
        Failure(*error.split(": ", 1)), SHIPPED, stack(pins), Job.stated_by(Source("other", "the test"), facts)
    )[0]
    assert (found.id, found.severity, found.certainty) == (rule, "error", "confirmed")


class TestReachedAndDoubtful:
    OLD = stack("peft==0.9.0 transformers==4.38.2")

    @pytest.mark.parametrize(
        ("facts", "expected"), [({"peft": "lora"}, "error"), ({}, "warning"), ({"peft": "ia3"}, None)]
    )
    def test_reached(self, site_rule, facts, expected):
        assert severity(site_rule('[reached]\njob = { peft = "lora" }'), self.OLD, **facts) == expected

    @pytest.mark.parametrize("assumed", ["ddp", "none"])
    def test_an_assumed_fact_neither_shows_nor_rules_out_that_it_is_reached(self, site_rule, assumed):
        job = Job.stated_by(Source("other", "a default config"), {"distributed": assumed}, assumed=True)
        found = forecast(site_rule('[reached]\njob = { distributed = "ddp" }'), self.OLD, job)
        assert found.severity == "warning"
        assert "this applies only if distributed=ddp" in found.evidence

    @pytest.mark.parametrize(("facts", "expected"), [({"framework": "axolotl"}, "warning"), ({}, "error")])
    def test_doubtful(self, site_rule, facts, expected):
        assert severity(site_rule('[doubtful]\njob = { framework = "axolotl" }'), self.OLD, **facts) == expected

    @pytest.mark.parametrize(
        ("known", "facts", "expected"),
        [
            ({}, {}, "error"),
            ({}, {"framework": "other"}, "warning"),
            ({}, {"framework": "torchtune"}, None),
            ({"maybe_imported": (TRAINER,)}, {}, "warning"),
            ({"not_imported": (TRAINER,)}, {}, None),
        ],
    )
    def test_uses_trainer(self, site_rule, known, facts, expected):
        assert severity(site_rule("[reached]\nuses_trainer = true"), replace(self.OLD, **known), **facts) == expected

    @pytest.mark.parametrize(
        ("pins", "facts", "expected"),
        [("trl==0.8.0", {"framework": "trl"}, "error"), ("trl==0.8.0", {}, "warning"), ("", {}, None)],
    )
    def test_imports(self, site_rule, pins, facts, expected):
        assert severity(site_rule('[reached]\nimports = "trl"'), stack(f"peft==0.9.0 {pins}"), **facts) == expected

    @pytest.mark.parametrize(
        ("text", "key"),
        [
            (SITE_RULE + "[reached]", "reached"),
            (SITE_RULE + '[doubtful]\njob = { peft = "lroa" }', "doubtful.job.peft"),
            (SITE_RULE + '[reached]\nimports = ["--no-deps"]', "reached.imports"),
            (SITE_RULE + '[[example]]\nfires = false\nseverity = "error"', r"example\[0\].severity"),
            ("shipped = true\n" + SITE_RULE, "shipped"),
        ],
    )
    def test_a_mistake_is_refused_with_its_key(self, site_rule, text, key):
        with pytest.raises(EnvdoctorError, match=f"ours.toml: {key}"):
            site_rule(text=text)

    def test_the_commands_test_and_show_them(self, site_rule, tmp_path):
        site_rule(
            '[reached]\nimports = "trl"\n[[example]]\nfires = false\n'
            '[[example]]\nfires = true\nseverity = "error"\npackages = { peft = "0.9.0", trl = "0.8.0" }'
        )
        assert "example[1] should have the severity error, and has warning" in run("rules", "test", tmp_path).stdout
        assert "the job imports trl" in run("rules", "show", "ours", "--rules", tmp_path).stdout


@pytest.mark.parametrize(
    ("complete", "facts", "expected"), [(False, {}, "warning"), (True, {}, "info"), (False, {"peft": "lora"}, "info")]
)
def test_a_package_that_is_merely_installed_gets_a_warning_only_if_it_is_all_that_was_asked(complete, facts, expected):
    environment = stack("diffusers==0.36.0 torchao==0.16.0", packages_complete=complete)
    assert severity("torchao-too-new-for-diffusers", environment, **facts) == expected


class TestBuildsFromSource:
    RULE, JOB = "bitsandbytes-int8-state-removed", {"quantization": "8bit", "peft": "lora"}  # peft<0.14

    @pytest.mark.parametrize(
        ("version", "kind", "expected"),
        [
            ("0.13.2", None, "error"),
            ("0.13.2", "conda", "error"),
            ("0.13.2+cu121", None, "error"),
            ("0.13.3.dev0", None, "warning"),  # the next release was 0.14.0
            ("0.14.0.dev0", None, "warning"),
            ("0.13.2", "git", "warning"),
            ("0.13.2", "editable", "warning"),
            ("0.13.2+3f9c2ab", None, "warning"),
            ("0.11.2.dev0", "git", "error"),
        ],
    )
    def test_near_a_bound_they_are_no_error(self, version, kind, expected):
        environment = stack(f"peft=={version} bitsandbytes==0.45.5", origins={"peft": Origin(kind)} if kind else {})
        assert severity(self.RULE, environment, **self.JOB) == expected

    def test_one_that_the_job_may_not_even_reach_is_only_mentioned(self):
        assert severity(self.RULE, stack("peft==0.14.0.dev0 bitsandbytes==0.45.5"), quantization="8bit") == "info"

    def test_a_pre_release_at_the_bound_of_an_exemption_is_a_doubt(self):
        rule = replace(SHIPPED["zero-trainer-no-sync"], severity="error")  # unless accelerate>=1.9
        environment = stack("deepspeed==0.16.4 transformers==4.46.1 accelerate==1.9.0.dev0")
        assert severity(rule, environment, zero_stage=2) == "warning"

    @hypothesis_settings(derandomize=True, max_examples=100, deadline=None)
    @given(st.tuples(*[st.integers(0, 12)] * 3), st.sampled_from([".dev0", "rc1", "a0+32f93b1", "+g1234abc"]))
    def test_the_possible_releases_lie_on_both_sides_of_the_build(self, numbers, suffix):
        release = ".".join(map(str, numbers))
        earliest, latest = map(Version, possible_releases("peft", stack(f"peft=={release}{suffix}")))
        assert earliest <= Version(release) <= latest
        assert possible_releases("peft", stack(f"peft=={release}")) == []


class TestUnsloth:
    RULE, PINS = "bitsandbytes-int8-state-removed", "peft==0.13.2 bitsandbytes==0.45.5"

    @pytest.mark.parametrize(
        ("more", "facts", "expected"),
        [
            ("", {}, "error"),
            ("unsloth==2025.3.19", {"framework": "unsloth"}, "warning"),
            ("unsloth==2025.3.19", {}, "warning"),
            ("unsloth==2025.3.19", {"framework": "trl"}, "error"),
        ],
    )
    def test_a_rule_about_what_it_patches_is_at_most_a_warning(self, more, facts, expected):
        assert severity(self.RULE, stack(f"{self.PINS} {more}"), quantization="8bit", peft="lora", **facts) == expected

    def test_it_gives_a_gpu_no_kernels(self):
        environment = stack("bitsandbytes==0.44.1", gpus=(gpu_named("NVIDIA H100 80GB HBM3"),))
        assert severity("bitsandbytes-int8-on-hopper", environment, quantization="8bit", framework="unsloth") == "error"

    def test_a_fix_in_unsloth_zoo_counts(self):
        paste = "torch==2.6.0\ntransformers==4.50.0\nunsloth==2025.3.17\nunsloth-zoo=={}\n"
        job, rule = settings(framework="unsloth"), "unsloth-batch-samples-argument"
        assert finding(report("--from", "-", *job, stdin=paste.format("2025.3.15")), rule)["severity"] == "error"
        assert rule not in problems(report("--from", "-", *job, stdin=paste.format("2025.3.16")))


@pytest.mark.parametrize(
    ("known", "facts", "expected"),
    [
        ({}, {}, "error"),
        ({"maybe_imported": ("transformers",)}, {}, "warning"),
        ({"not_imported": ("transformers",)}, {}, None),
        ({}, {"framework": "torchtune"}, None),
    ],
)
def test_a_library_that_the_job_does_not_import_is_no_error(known, facts, expected):
    environment = stack("torch==2.0.1 transformers==4.53.0", **known)
    assert severity("torch-ignored-before-2-1", environment, **facts) == expected


@pytest.mark.parametrize(
    ("names", "facts", "expected"),
    [
        (["Tesla T4", "Tesla T4"], {}, "error"),
        (["NVIDIA A100-SXM4-80GB", "Tesla T4"], {}, "warning"),
        (["NVIDIA A100-SXM4-80GB", "Tesla T4"], {"processes": 2}, "error"),
        (["NVIDIA A100-SXM4-80GB", "Tesla T4"], {"processes": 2, "nodes": 2}, "warning"),
    ],
)
def test_an_old_gpu_that_the_job_may_leave_alone_is_no_error(names, facts, expected):
    environment = stack("", gpus=tuple(map(gpu_named, names)))
    assert severity("flash-attention-before-ampere", environment, attention="flash_attention_2", **facts) == expected


@pytest.mark.parametrize(
    ("torch", "gpu", "interpreter", "expected"),
    [
        ("2.9.0a0+50eac811a6.nv25.9", "NVIDIA A100-SXM4-80GB", None, "warning"),
        ("2.9.0a0+50eac811a6.nv25.9", "NVIDIA A100-SXM4-80GB", "python", "error"),  # the library was looked for
        ("2.9.0a0+50eac811a6.nv25.9", "NVIDIA GeForce RTX 4090", None, "error"),
        ("2.9.0+cu130", "NVIDIA A100-SXM4-80GB", None, "error"),
    ],
)
def test_a_paste_from_an_nvidia_container_does_not_show_its_compat_library(torch, gpu, interpreter, expected):
    machine = {"driver": "535.104.05", "gpus": (gpu_named(gpu),), "torch_build": TorchBuild("cuda", "13.0")}
    assert severity("driver-too-old", stack(f"torch=={torch}", interpreter=interpreter, **machine)) == expected


@pytest.mark.parametrize(
    ("pins", "known", "facts"),
    [
        ("peft==0.9.1.dev0", {}, {}),
        ("peft==0.9.0", {"origins": {"peft": Origin("git")}}, {}),
        ("peft==0.9.0 unsloth==2025.3.19", {}, {"framework": "unsloth"}),
        ("peft==0.9.0", {"not_imported": ("peft",)}, {}),
    ],
)
def test_a_sites_rule_fires_with_its_severity_wherever_its_conditions_hold(site_rule, pins, known, facts):
    assert severity(site_rule(), stack(pins, **known), **facts) == "error"
