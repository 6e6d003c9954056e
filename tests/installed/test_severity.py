"""A fault of an install is a warning only where the job is likely to suffer, and an error only where it will."""

import pytest

from envdoctor.hardware.health_findings import health_findings
from envdoctor.installed.requirement_findings import requirement_findings
from envdoctor.libraries.usage import why_loaded
from envdoctor.model.environment import Environment, TorchBuild, UnmetRequirement
from envdoctor.model.health import GpuHealth, NodeHealth
from envdoctor.model.installs import Damage, Toolchain
from envdoctor.model.job import Job
from envdoctor.model.probe import ProbeResult
from envdoctor.model.source import SET_OPTION
from tests.support.installs import summary


@pytest.mark.parametrize(
    ("package", "needs", "installed", "facts", "severity"),
    [
        ("trl", "transformers>=4.53.2", "4.50.0", {"framework": "trl"}, "warning"),
        ("trl", "transformers>=4.53.2", "4.50.0", {}, "warning"),
        ("trl", "transformers>=4.53.2", "4.50.0", {"precision": "bf16"}, "info"),
        ("transformers", "tokenizers<0.20", "0.21.0", {}, "warning"),
        ("datasets", "fsspec<=2024.6.1", "2025.3.0", {}, "info"),
        ("datasets", "fsspec>=2023.1.0", "2022.11.0", {}, "warning"),
        ("torch", "nvidia-nccl-cu12==2.26.2", "2.27.5", {}, "info"),
        ("torch", "sympy==1.13.1", "1.14.0", {}, "info"),
        ("torch", "triton==3.3.0", "3.3.1", {}, "info"),
        ("torch", "triton==3.1.0", "3.2.0", {}, "warning"),
        ("peft", "psutil>=1", None, {}, "warning"),
    ],
)
def test_an_unmet_requirement(package, needs, installed, facts, severity):
    name = needs.replace("<", "=").replace(">", "=").partition("=")[0]
    unmet = UnmetRequirement(package, name, needs.removeprefix(name), True)
    environment = Environment(packages={name: installed} if installed else {}, unmet_requirements=(unmet,))
    (found,) = requirement_findings(environment, Job.stated_by(SET_OPTION, facts))
    assert found.severity == severity


@pytest.mark.parametrize(
    ("pins", "facts", "severity"),
    [
        ("torch==2.6.0 torchaudio==2.4.1", {}, "warning"),
        ("torch==2.6.0 torchaudio==2.4.1", {"peft": "lora"}, "info"),
        ("torch==2.6.0 xformers==0.0.27", {"framework": "unsloth"}, "warning"),
        ("torch==2.6.0 flash-attn==2.7.4+cu12torch2.5", {"attention": "flash_attention_2"}, "warning"),
        ("torch==2.6.0 torchvision==0.19.1 transformers==4.50.0", {"peft": "lora"}, "error"),
        ("torch==2.2.2 numpy==2.0.2", {"evaluation": False}, "warning"),
        ("torch==2.2.2 numpy==2.0.2", {"evaluation": True}, "error"),
        ("torch==2.2.2+cu118 nvidia-nccl-cu11==2.19.3 nvidia-nccl-cu12==2.19.3", {}, "info"),
    ],
)
def test_compiled_packages_in_a_paste(pins, facts, severity):
    environment = Environment(packages=dict(pin.split("==") for pin in pins.split()))
    assert list(summary(environment, **facts).values()) == [severity]


def test_what_transformers_imports_is_nothing_to_a_script_without_it():
    packages = {"torch": "2.6.0", "torchvision": "0.19.1", "transformers": "4.50.0"}
    assert summary(Environment(packages=packages, not_imported=("transformers",))) == {
        "built-for-another-torch": "info"
    }


@pytest.mark.parametrize(("gpus", "severity"), [(None, "error"), ((), "warning")])
def test_a_login_node_need_not_have_the_compiler(gpus, severity):
    environment = Environment(
        torch_build=TorchBuild("cuda", "12.8"), gpus=gpus, toolchain=Toolchain(False, False, True)
    )
    assert summary(environment, compile=True) == {"compiler-missing": severity}


@pytest.mark.parametrize(("file", "severity"), [("modeling_llama", "error"), ("modeling_flax_llama", "warning")])
def test_a_lost_file_of_the_jobs_model(file, severity):
    damage = Damage("transformers", "missing-files", (f"transformers/models/llama/{file}.py",))
    assert summary(Environment(damage=(damage,)), model_type="llama") == {"files-missing": severity}


@pytest.mark.parametrize(("status", "severity"), [("passed", "warning"), ("failed", "error")])
def test_a_fabric_state_gives_way_to_a_gpu_that_worked(status, severity):
    environment = Environment(health=NodeHealth(gpus=(GpuHealth(index=0, fabric="in progress"),)))
    (found,) = health_findings(environment, Job(), [ProbeResult(name="device", status=status, device="cuda:0")])
    assert found.severity == severity


@pytest.mark.parametrize(
    ("package", "pins", "facts", "loaded"),
    [
        ("bitsandbytes", "peft==0.14.0", {"peft": "lora"}, True),
        ("bitsandbytes", "peft==0.14.0", {"precision": "bf16"}, False),
        ("bitsandbytes", "peft==0.10.0", {"precision": "bf16"}, True),
        ("torchao", "transformers==4.49.0 torchao==0.9.0", {}, False),
        ("torchao", "transformers==4.52.4 torchao==0.9.0", {}, True),
        ("torchao", "transformers==5.2.0 torchao==0.9.0", {}, False),
        ("deepspeed", "transformers==4.40.2", {}, False),
        ("deepspeed", "transformers==4.41.0", {}, True),
    ],
)
def test_what_is_imported_for_being_installed(package, pins, facts, loaded):
    environment = Environment(packages=dict(pin.split("==") for pin in pins.split()))
    assert bool(why_loaded(package, environment, Job.stated_by(SET_OPTION, facts))) == loaded
