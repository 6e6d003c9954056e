"""Turning a finding's fix into requirements for an installer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor.fix.installed_packages import InstalledPackages
from envdoctor.fix.package_fixes import package_fixes
from envdoctor.model.environment import Environment, Gpu, TorchBuild
from envdoctor.model.finding import Finding, Fix


def parse(fix, environment=None):
    """Returns the package fixes that a finding with this one fix has: one or none."""
    finding = Finding(id="x", severity="error", certainty="known", title="", explanation="", fixes=(fix,))
    installed = InstalledPackages.load(environment or Environment(), None, [])
    return [parsed for _, parsed in package_fixes(finding, installed)]


@pytest.mark.parametrize(
    ("wanted", "driver", "capability", "pins"),
    [
        ("torch>=2.6", "535.104.05", "8.6", "torch==2.6.0+cu124 and torchvision==0.21.0+cu124"),
        ("torch>=2.6", "470.82.01", "8.6", "torch==2.6.0+cu118 and torchvision==0.21.0+cu118"),
        ("torch>=2.4", "570.86.10", "12.0", "torch==2.7.1+cu128 and torchvision==0.22.1+cu128"),
    ],
)
def test_a_new_torch_is_the_build_for_the_driver_and_gpu(wanted, driver, capability, pins):
    packages = {"torch": "2.3.1+cu121", "torchvision": "0.18.1+cu121"}
    gpus, build = (Gpu("GPU", capability),), TorchBuild("cuda", "12.1")
    (parsed,) = parse(Fix("", (wanted,)), Environment(packages=packages, driver=driver, gpus=gpus, torch_build=build))
    assert (str(parsed), parsed.index_url) == (pins, f"https://download.pytorch.org/whl/{pins[-5:]}")


@pytest.mark.parametrize(
    "fix",
    [
        Fix("", install=("--index-url=https://example.org",)),
        Fix("", install=("peft @ https://example.org/peft.whl",)),
        Fix("", install=("peft\n--no-index",)),
        Fix("", remove=("-r/tmp/x",)),
        Fix("", install=("peft",), index_url="https://example.org\n--no-index"),
    ],
)
def test_only_names_and_versions_reach_the_installer(fix):
    assert parse(fix) == []


@given(st.text(st.sampled_from("ab1.-<>=!~,;@[] \n'$"), max_size=12))
def test_whatever_passes_as_a_requirement_is_one_word_and_no_option(text):
    for parsed in parse(Fix("", install=(f"peft{text}",))) + parse(Fix("", install=(text,))):
        assert str(parsed).split() == [str(parsed)]
        assert str(parsed)[0].isalnum()
