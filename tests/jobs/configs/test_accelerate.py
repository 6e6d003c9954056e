"""The job facts in an accelerate config, and when the default one counts."""

import pytest

from tests.support.cli import DATA, finding, problems, report, run, settings
from tests.support.jobs import check, write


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
def test_accelerate_configs(config, facts):
    assert check(job=write("job.yaml", config)).job == facts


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
