from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import envdoctor
from envdoctor.facts import FACTS, parse_fact
from tests.support.cli import DATA, finding, problems, refusal, report, run, settings


@pytest.fixture
def job_of(tmp_path):
    (tmp_path / "freeze.txt").write_text("torch==2.3.1")

    def read(text, encoding="utf-8"):
        (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
        return envdoctor.check(from_=tmp_path / "freeze.txt", job=tmp_path / "job.yaml").job

    return read


@pytest.mark.parametrize(
    ("key", "typed", "expected"),
    [
        ("precision", " BF16 ", "bf16"),
        ("weights_dtype", "torch.float16", "fp16"),
        ("peft", "VeRA", "other"),
        ("parameters", "6.7B", 6_700_000_000),
        ("parameters", "350m", 350_000_000),
        ("zero_stage", "0", 0),
        ("resume", "Yes", True),
        ("model", "Qwen/Qwen2-7B", "Qwen/Qwen2-7B"),
    ],
)
def test_facts_as_typed(key, typed, expected):
    assert parse_fact(key, typed) == expected


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("precission=fp16", "Did you mean 'precision'"),
        ("precision=fp61", "fp32, fp16, bf16, fp8"),
        ("zero_stage=4", "0, 1, 2 or 3"),
        ("batch_size=0", "at least 1"),
        ("batch_size=1.5", "whole number"),
        ("resume=maybe", "true or false"),
        ("bf16", "KEY=VALUE"),
        ("model=", "needs a value"),
    ],
)
def test_a_bad_setting_is_refused(setting, message):
    assert message in refusal("--set", setting)


@given(
    st.sampled_from(list(FACTS)), st.text(max_size=12) | st.integers(0, 10**12).map(str) | st.sampled_from(["no", "7B"])
)
def test_parsing_a_fact_is_refused_or_stable(key, text):
    with suppress(envdoctor.EnvdoctorError):
        value = parse_fact(key, text)
        assert parse_fact(key, value) == value


@pytest.mark.parametrize(
    ("config", "facts"),
    [
        ("distributed_type: NO\nmixed_precision: no", {"distributed": "none", "precision": "fp32"}),
        ("distributed_type: 'NO'\nfp16: true\nfsdp_config: {}", {"distributed": "none", "precision": "fp16"}),
        (
            "distributed_type: MULTI_GPU\nnum_processes: 16\nnum_machines: 2",
            {"distributed": "ddp", "processes": 16, "nodes": 2},
        ),
        (
            "distributed_type: FSDP\nfsdp_config: {version: 2, offload_params: true}",
            {"distributed": "fsdp2", "offload": True},
        ),
        ("distributed_type: XLA\ndynamo_config: {dynamo_backend: INDUCTOR}", {"distributed": "other", "compile": True}),
        (
            "distributed_type: DEEPSPEED\ndeepspeed_config:\n  zero_stage: 3\n  offload_param_device: none\n"
            "  gradient_accumulation_steps: auto",
            {"distributed": "deepspeed", "zero_stage": 3, "offload": False},
        ),
        ('{\n\t"distributed_type": "FSDP",\n\t"fsdp_config": null\n}', {"distributed": "fsdp"}),
    ],
)
def test_accelerate_configs(job_of, config, facts):
    assert job_of(config) == facts


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_saved_on_windows(job_of, encoding):
    clean = (DATA / "fsdp.yaml").read_text()
    assert job_of(f"# café\n{clean}".replace("\n", "\r\n"), encoding) == job_of(clean)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("distributed_type: FSDP\n  oops: 1", "job.yaml, line 2"),
        ("", "not a config"),
        ("colour: blue", "job.yaml is not"),
        ("distributed_type: FSDP\nmixed_precision: [fp16]", "precision cannot be a list"),
        ("distributed_type: !!python/object/apply:os.getcwd []", "job.yaml, line 1"),
    ],
)
def test_a_bad_config_is_a_gap(tmp_path, config, message):
    (tmp_path / "job.yaml").write_text(config)
    (tmp_path / "freeze.txt").write_text("torch==2.3.1")
    assert message in envdoctor.check(from_=tmp_path / "freeze.txt", job=tmp_path / "job.yaml").unchecked[0]


def test_set_outranks_the_config_and_each_fact_keeps_its_source():
    answer = report("--from", "-", "--job", DATA / "fsdp.yaml", *settings(precision="fp16"), stdin="torch==2.3.1")
    assert (answer["job"]["precision"], answer["job_sources"]["precision"]) == ("fp16", "--set")
    assert answer["job"]["distributed"] == "fsdp"
    assert answer["job_sources"]["distributed"].endswith("fsdp.yaml")


class TestDefaultConfig:
    @pytest.fixture(autouse=True)
    def _old_bitsandbytes(self, venv, tmp_path):
        venv.add_torch("2.3.1+cpu")
        for name, version in {"bitsandbytes": "0.42.0", "transformers": "4.42.4"}.items():
            venv.add(name, version)
        self.path = tmp_path / "huggingface" / "accelerate" / "default_config.yaml"
        self.path.parent.mkdir(parents=True)
        self.path.write_text((DATA / "fsdp.yaml").read_text())

    def test_it_is_only_assumed(self, venv):
        answer = venv.report(*settings(quantization="4bit"))
        assert problems(answer) == {"bitsandbytes-fsdp-4bit": "warning"}
        assert finding(answer, "bitsandbytes-fsdp-4bit")["certainty"] == "likely"
        assert "distributed" in answer["job_assumed"]
        assert "assumed from" in " ".join(run("--python", venv.python, "--no-probes").stdout.split())

    def test_naming_it_makes_it_stated(self, venv):
        assert problems(venv.report("--job", self.path, *settings(quantization="4bit"))) == {
            "bitsandbytes-fsdp-4bit": "error"
        }

    def test_xdg_cache_home_counts_without_hf_home(self, venv, tmp_path, monkeypatch):
        monkeypatch.delenv("HF_HOME")
        assert venv.report(XDG_CACHE_HOME=tmp_path)["job"]["distributed"] == "fsdp"

    def test_a_paste_is_not_judged_by_it(self):
        assert report("--from", "-", stdin="torch==2.3.1")["job"] == {}

    def test_a_broken_one_does_not_stop_the_check(self, venv):
        self.path.write_text("a: [")
        answer = venv.report()
        assert (answer["status"], answer["verdict"]) == (0, "incomplete")
        assert "default_config.yaml, line 1" in answer["unchecked"][0]
