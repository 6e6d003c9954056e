"""No fix of any shipped rule, on any kind of environment, gives a command that breaks what works."""

import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from packaging.requirements import Requirement

from envdoctor.advice.adviser import Adviser
from envdoctor.model.job import Job
from envdoctor.render.commands import commands
from envdoctor.rulebook.findings import finding_of
from envdoctor.torch_builds.extensions import pairing_of
from envdoctor.torch_builds.fit import driver_runs, has_kernels
from envdoctor.torch_builds.published import build_tagged
from tests.support.advice import (
    ENVIRONMENTS,
    RULES,
)


def harms(fix, environment):
    """Yields what the fix's commands would do wrong, judged from their text."""
    packages, installed_build = environment.packages, environment.torch_build
    for line in commands(fix, environment):
        if re.match(r"(unset|set|export) [\"']?(LD_LIBRARY_PATH|LD_PRELOAD|PYTHONPATH|PATH)\b", line):
            yield f"replaces a search path: {line}"
        command, _, looked_up = line.partition(" $(")
        words = shlex.split(command)
        if "install" not in words:
            continue
        arguments = filter(_is_requirement, words[words.index("install") + 1 :])
        wanted = {requirement.name: requirement for requirement in map(Requirement, arguments)}
        torch = str(wanted["torch"].specifier).removeprefix("==") if "torch" in wanted else None
        has_torch = torch is not None or "(torch" in looked_up
        if "--force-reinstall" in words:
            if has_torch == ("--no-deps" in words):
                yield f"forces torch without its libraries, or another package with its dependencies: {line}"
            if any("==" not in str(requirement.specifier) for requirement in wanted.values()):
                yield f"forces a package that is not pinned: {line}"
            if has_torch and "fsspec" not in line:
                yield f"lets fsspec move: {line}"
        elif wanted.keys() & {"accelerate", "peft", "trl", "bitsandbytes", "xformers", "unsloth"} and not has_torch:
            yield f"may bring another torch: {line}"
        if "--index-url" in words and not all(re.match("torch|xformers|numpy", name) for name in wanted):
            yield f"asks PyTorch's index for what it lacks: {line}"
        if not torch or torch in (packages.get("torch"), packages.get("torch", "").partition("+")[0]):
            continue
        if not re.fullmatch(r"\d\.\d+\.\d(\+\w+)?", torch):
            yield f"lets the installer choose torch: {line}"
            continue
        new = build_tagged(torch)
        if "torch" in environment.origins or ".nv" in packages.get("torch", "") or environment.backend == "rocm":
            yield f"replaces a torch that came from elsewhere: {line}"
        if (
            installed_build
            and installed_build.backend == "cuda"
            and (new.backend != "cuda" if new else environment.platform != "linux")
        ):
            yield f"replaces a CUDA torch by one for the CPU: {line}"
        if environment.backend == "cpu" and not (new and new.backend == "cpu"):
            yield f"brings CUDA where there is no driver: {line}"
        if new and new.backend == "cuda":
            serves = all(has_kernels(new.architectures, gpu.compute_capability) for gpu in environment.gpus or ())
            if environment.platform == "macos" or not serves or driver_runs(environment, new.version) is False:
                yield f"does not suit the machine: {line}"
        for name in ("torchvision", "xformers"):
            version = str(wanted[name].specifier).removeprefix("==") if name in wanted else packages.get(name)
            if version and not pairing_of(name, version).suits(torch):
                yield f"leaves {name} behind: {line}"
        if "flash-attn" in packages and torch[:4] != packages["torch"][:4] and not fix.rebuild:
            yield f"leaves flash-attn behind: {line}"


def _is_requirement(word):
    return word[0] != "-" and "://" not in word and word not in ("python", "unsafe-best-match")


@pytest.mark.parametrize("kind", ENVIRONMENTS)
def test_no_shipped_rule_prints_a_harmful_command(kind):
    environment = ENVIRONMENTS[kind]
    found = [finding_of(rule_id, rule, environment, "error", "known", []) for rule_id, rule in RULES.items()]
    adviser = Adviser(environment, Job(), RULES)
    findings = [advised for raw in found for advised in adviser.safe_findings([raw])]
    assert [
        (problem.id, harm) for problem in findings for fix in problem.fixes for harm in harms(fix, environment)
    ] == []
    assert [problem.id for problem in findings] == list(RULES)
    assert sum(bool(commands(fix, environment)) for problem in findings for fix in problem.fixes) > 400


VERSIONS = ["2", "2.5", "2.5.*", "2.5.1", "1.13.1+cu117", "2.9.0.dev20250801+cu128", "3.1.0+x", "1!2", "unknown", ""]


@given(
    st.dictionaries(
        st.sampled_from(["torch", "torchvision", "xformers", "triton", "transformers", "numpy", "flash-attn", "vllm"]),
        st.sampled_from(VERSIONS),
    ),
    st.sampled_from(list(ENVIRONMENTS)),
    st.sampled_from(sorted(name for name, rule in RULES.items() if any(fix.install for fix in rule.fix))),
)
def test_odd_versions_give_commands_that_can_be_read(packages, kind, rule):
    environment = replace(ENVIRONMENTS[kind], packages=packages)
    found = finding_of(rule, RULES[rule], environment, "error", "known", [])
    for fix in Adviser(environment, Job(), RULES).safe_fixes(found.fixes):
        for text in (*fix.install, *fix.keep, *fix.rebuild):
            assert Requirement(text).name
        for line in commands(fix, environment):
            assert shlex.split(line)
