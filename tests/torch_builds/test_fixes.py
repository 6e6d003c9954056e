"""The build of torch that a fix installs, and the companions that follow it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor.fix.installed_packages import InstalledPackages
from envdoctor.fix.package_fixes import package_fixes, with_one_torch
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.model.rule import RuleFix
from envdoctor.rulebook.findings import finding_of
from envdoctor.torch_builds.fixes import matching_torch
from tests.support.advice import (
    A100,
    ENVIRONMENTS,
    INDEX,
    RTX_5090,
    RULES,
    environment_with,
    from_rule,
    make_safe,
    safe_commands,
)


def test_reinstalling_a_companion_never_moves_torch():
    environment = environment_with("2.6.0+cu124", "torchvision==0.20.1")
    fix = Fix("", ("torchvision==0.20.1",), reinstall=True)
    assert safe_commands(fix, environment) == ["install torchvision==0.20.1 --force-reinstall --no-deps"]


def test_a_torch_known_only_by_its_series_is_held_as_it_is():
    environment = Environment(packages={"torch": "2.5.*", "torchvision": "0.19.1"})
    (line,) = safe_commands(Fix("", ("torchvision==0.20.0",), reinstall=True), environment)
    assert line == "install 'torchvision==0.20.*' $(python -m pip list --format=freeze | grep -iE '^(torch)==')"


def test_wheels_that_another_cuda_version_overwrote_are_reinstalled():
    environment = environment_with("2.11.0+cu130", "nvidia-nccl-cu12==2.27.5 nvidia-nccl-cu13==2.28.9")
    fix = Fix("", ("torch<2.11",), index_url=f"{INDEX}cu128")
    assert safe_commands(fix, environment) == ["install torch==2.10.0 fsspec==2024.6.1 --force-reinstall"]


@pytest.mark.parametrize("kind", ["no driver", "Mac", "ROCm"])
@pytest.mark.parametrize("rule", ["torch-without-cuda", "unsloth-sees-no-gpu", "blackwell-unknown-to-torch"])
def test_no_cuda_torch_is_advised_where_it_cannot_run(kind, rule):
    environment = ENVIRONMENTS[kind]
    found = finding_of(rule, RULES[rule], environment, "error", "known", [])
    first = make_safe(found.fixes[0], environment)
    assert first.install == ()
    assert first.summary.startswith("Run on a machine")


def test_a_missing_torch_is_the_cpu_build_where_there_is_no_driver():
    bare = Environment(interpreter="python", platform="linux", packages_complete=True, gpus=())
    assert make_safe(Fix("", ("torch",)), bare).index_url == f"{INDEX}cpu"


@given(
    st.sampled_from(["2.1.2+cu118", "2.3.1+cu121", "2.6.0+cpu", "2.8.0", "2.11.0+cu130", "2.16.0+cu132"]),
    st.sampled_from([">=2.4", ">=2.7.1", "<2.6", "<2.11", "==2.9.0", ">=2.12"]),
    st.sampled_from([None, "470.82.01", "550.54.15", "580.65"]),
    st.sampled_from([None, (A100,), (RTX_5090,)]),
)
def test_check_and_fix_choose_the_same_torch(torch, bounds, driver, gpus):
    environment = environment_with(torch, "torchvision==0.18.1 torchaudio==2.3.1", driver=driver, gpus=gpus)
    found = from_rule(RuleFix("", (f"torch{bounds}",)), environment)
    printed = make_safe(found.fixes[0], environment)
    ((_, package_fix),) = package_fixes(found, InstalledPackages.load(environment, None, ()))
    assert printed.manual == (package_fix.refusal is not None)
    assert (tuple(map(str, package_fix.wanted)), package_fix.index_url) == (printed.install, printed.index_url)
    assert make_safe(printed, environment) == printed


def test_two_floors_for_torch_come_to_one_build():
    installed = InstalledPackages.load(ENVIRONMENTS["short paste"], None, ())
    found = [from_rule(RuleFix("", (text,)), installed.environment) for text in ("torch>=2.5", "torch>=2.7")]
    package_fixs = with_one_torch(
        [package_fix for problem in found for _, package_fix in package_fixes(problem, installed)]
    )
    assert [str(wanted) for package_fix in package_fixs for wanted in package_fix.wanted] == ["torch==2.7.1"]


def test_no_cuda_build_is_chosen_blind():
    fix = matching_torch(Environment(), "Install a torch for this GPU")
    assert "depends on the GPU and its driver" in fix.summary
    assert safe_commands(fix, Environment()) == []
