"""Unmet requirements of installed packages. One is a warning only where the job is likely to be affected."""

import pytest

from envdoctor.installed.requirement_findings import requirement_findings
from envdoctor.model.environment import Environment, UnmetRequirement
from envdoctor.model.job import Job
from envdoctor.model.source import SET_OPTION
from tests.support.cli import finding, problems, run, settings


def test_one_warning_for_each_package_that_is_wanted_otherwise(venv):
    venv.add_torch("2.3.1+cpu").add("tokenizers", "0.21.0")
    venv.add("transformers", "4.42.4", "tokenizers<0.20,>=0.19")
    venv.add("trl", "0.9.0", "Tokenizers<0.21")
    answer = venv.report()
    assert (answer["status"], problems(answer)) == (0, {"unmet-requirement": "warning"})
    assert finding(answer, "unmet-requirement")["fixes"][0]["install"] == ["tokenizers<0.20,<0.21,>=0.19"]
    assert finding(answer, "unmet-requirement")["title"] == "tokenizers 0.21.0 is not what transformers and trl require"


def test_markers_extras_and_vendor_builds_raise_no_alarm(venv):
    venv.add_torch("2.6.0a0+nv25.1")
    venv.add("peft", "0.15.0", "torch>=2.6", "colorama; sys_platform == 'win32'", "black; extra == 'quality'")
    assert problems(venv.report()) == {}


def test_an_extra_counts_once_it_is_asked_for(venv):
    venv.add_torch("2.3.1+cpu").add("datasets", "3.0.0", "fsspec[http]")
    venv.add("fsspec", "2024.6.1", "aiohttp; extra == 'http'", "s3fs; extra == 's3'")
    assert finding(venv.report(), "unmet-requirement")["title"] == "fsspec requires aiohttp, which is not installed"


def test_packages_outside_the_stack_are_only_a_note(venv):
    venv.add_torch("2.3.1+cpu").add("awscli", "1.0", "docutils<0.17")
    answer = venv.report()
    assert (answer["verdict"], finding(answer, "unmet-requirement-elsewhere")["severity"]) == ("ready", "info")


def test_a_rule_that_fixes_the_same_package_absorbs_it(venv):
    venv.add_torch("2.3.1+cpu").add("peft", "0.11.1")
    venv.add("accelerate", "1.0.1", "peft>=0.13")
    job = settings(peft="lora", precision="fp16", weights_dtype="fp16")
    assert problems(venv.report(*job)) == {"fp16-adapter-gradients": "error"}
    assert finding(venv.report(*job), "fp16-adapter-gradients")["also"] == ["unmet-requirement"]
    assert run("--python", venv.python, "--no-probes", *job, "--ignore", "unmet-requirement").returncode == 0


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
