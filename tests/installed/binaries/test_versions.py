"""Faults of compiled packages that are inferred from version numbers, and their severity."""

import pytest

from envdoctor.model.environment import Environment
from tests.support.installs import pasted, summary

OTHER = "built-for-another-torch"


@pytest.mark.parametrize(
    ("packages", "expected"),
    [
        ("torch==2.6.0 torchvision==0.21.0 torchaudio==2.6.0 xformers==0.0.29.post2", {}),
        ("torch==2.6.0 torchvision==0.20.1 transformers==4.46.0", {OTHER: "error"}),
        ("torch==2.6.0 torchvision==0.20.1 transformers==4.45.2", {OTHER: "warning"}),
        ("torch==2.6.0 torchvision==0.16.2 transformers==4.46.0", {OTHER: "warning"}),
        ("torch==2.6.0a0+nv torchvision==0.20.0a0 transformers==4.46.0", {}),
        ("torch==2.15.0 torchvision==0.29.1 torchaudio==2.11.1", {}),
        ("torch==2.6.0 torchvision==0.99.0", {}),
        ("torch==2.6.0 xformers==0.0.28", {OTHER: "warning"}),
        ("torch==2.6.0+cu118 torchvision==0.21.0+cu124 transformers==4.46.0", {OTHER: "error"}),
        ("torch==2.6.0+cu126 torchvision==0.21.0+cu124", {}),
        ("torch==2.6.0+cu126 torchaudio==2.6.0+cu124", {OTHER: "warning"}),
        ("torch==2.6.0+cu126 torchvision==0.21.0+cpu", {}),
        ("torch==2.6.0+cpu torchvision==0.21.0+cu124", {OTHER: "warning"}),
        ("torch==2.6.0+cu124 flash-attn==2.7.4+cu12torch2.6cxx11abifalse", {}),
        ("torch==2.6.0 flash-attn==2.7.4+cu12torch2.5cxx11abifalse transformers==4.53.3", {OTHER: "warning"}),
        ("torch==2.6.0 flash-attn==2.7.4+cu12torch2.5cxx11abifalse transformers==4.54.0", {OTHER: "warning"}),
        ("nvidia-nccl-cu11==2.21.5 nvidia-nccl-cu12==2.21.5", {"two-cuda-generations": "info"}),
        ("nvidia-cudnn-cu11==8.5.0 nvidia-cudnn-cu12==9.1.0 nvidia-cublas-cu11==11.1 nvidia-cublas-cu12==12.1", {}),
        ("torch==2.2.2 numpy==2.0.0", {"built-for-numpy-1": "warning"}),
        ("pandas==2.1.4 datasets==3.0.0 numpy==2.0.0", {"built-for-numpy-1": "error"}),
        ("torch==2.3.0 numpy==2.0.0", {}),
    ],
)
def test_what_versions_alone_decide(packages, expected):
    assert summary(pasted(packages)) == expected


def test_the_imports_of_the_job_overrule_the_default():
    packages = "torch==2.6.0 torchaudio==2.4.1 transformers==4.46.0"
    assert summary(pasted(packages, imported=("torchaudio",))) == {OTHER: "error"}
    assert summary(pasted(packages.replace("torchaudio==2.4.1", "torchvision==0.20.1"), imported=())) == {
        OTHER: "warning"
    }


def test_transformers_leaves_torchvision_alone_without_pillow():
    environment = pasted("torch==2.6.0 torchvision==0.20.1 transformers==4.46.0", packages_complete=True)
    assert summary(environment) == {OTHER: "warning"}


def test_files_that_fit_overrule_versions_that_do_not():
    assert summary(pasted("torch==2.6.0 torchvision==0.20.1", binary_faults=())) == {}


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
    environment = pasted(pins)
    assert list(summary(environment, **facts).values()) == [severity]


def test_what_transformers_imports_is_nothing_to_a_script_without_it():
    packages = {"torch": "2.6.0", "torchvision": "0.19.1", "transformers": "4.50.0"}
    assert summary(Environment(packages=packages, not_imported=("transformers",))) == {
        "built-for-another-torch": "info"
    }
