"""No fix of any shipped rule, on any kind of environment, gives a command that breaks what works."""

import math
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from packaging.requirements import Requirement

from envdoctor.advice.adviser import Adviser
from envdoctor.fix.candidates import cures_of, with_one_torch
from envdoctor.fix.installed_packages import take_stock
from envdoctor.hardware.tables import build_tagged
from envdoctor.model.environment import Environment, Gpu, Origin, TorchBuild
from envdoctor.model.finding import Fix
from envdoctor.model.job import Job
from envdoctor.model.rule import RuleFix
from envdoctor.model.source import SET_OPTION
from envdoctor.pipeline.live import collect
from envdoctor.render.commands import commands
from envdoctor.rulebook.findings import finding_of
from envdoctor.rulebook.loader import load_rules
from envdoctor.runtime.cache import NO_CACHE
from envdoctor.sources.reader import pasted_in
from envdoctor.torch_builds.extensions import pairing_of
from envdoctor.torch_builds.fit import driver_runs, has_kernels
from envdoctor.torch_builds.fixes import matching_torch
from tests.support.cli import Venv

RULES = load_rules((), NO_CACHE)
INDEX = "https://download.pytorch.org/whl/"
A100, RTX_5090 = Gpu("A100", "8.0"), Gpu("RTX 5090", "12.0")
CUDNN_LOG = "RuntimeError: cuDNN version incompatibility: PyTorch was compiled against (9, 1, 0)"


def machine(torch, others="", **facts):
    pins = f"torch=={torch} pip==25.0 numpy==1.26.4 fsspec==2024.6.1 transformers==4.46.3 {others}"
    packages = dict(pin.split("==") for pin in pins.split())
    known = {"interpreter": "python", "platform": "linux", "python": "3.11.7", "torch_build": build_tagged(torch)}
    return Environment(packages=packages, packages_complete=True, **known | facts)


PYPI = machine("2.5.1+cu124", "torchvision==0.20.1 xformers==0.0.28.post3", gpus=(A100,), driver="550.54.15")
ENVIRONMENTS = {
    "PyPI": PYPI,
    "uv": replace(PYPI, installer="uv"),
    "old driver": machine("2.4.1+cu118", "torchvision==0.19.1+cu118", gpus=(A100,), driver="470.82.01"),
    "CUDA 13": machine("2.11.0+cu130", "torchvision==0.26.0 flash-attn==2.8.3", gpus=(RTX_5090,), driver="580.65"),
    "login node": machine("2.8.0+cu128", "torchvision==0.23.0", gpus=()),
    "no driver": machine("2.6.0+cpu", "torchvision==0.21.0+cpu", gpus=()),
    "Windows": machine("2.5.1+cu121", "torchvision==0.20.1+cu121", platform="windows", machine="AMD64", gpus=(A100,)),
    "Mac": machine("2.5.1", "torchvision==0.20.1", platform="macos", machine="arm64", torch_build=TorchBuild("mps")),
    "ROCm": machine("2.5.1+rocm6.2", "torchvision==0.20.1+rocm6.2"),
    "conda": machine("2.5.1", origins={"torch": Origin("conda")}, torch_build=TorchBuild("cuda", "12.4")),
    "NGC": machine("2.6.0a0+df5bbc09d1.nv24.11", "apex==0.1", torch_build=TorchBuild("cuda", "12.6")),
    "short paste": Environment(packages={"torch": "2.4.1"}),
    "nothing known": Environment(),
}


def safe(fix, environment, **facts):
    (made,) = Adviser(environment, Job.stated_by(SET_OPTION, facts), RULES).fixes([fix])
    return made


def lines(fix, environment):
    return [line.removeprefix("python -m pip ") for line in commands(safe(fix, environment), environment)]


def from_rule(fix, environment):
    rule = replace(RULES["cudnn-shadowed"], fix=(fix,))
    return finding_of("site", rule, environment, "error", "known", [])


def harms(fix, environment):
    """What the fix's commands would do wrong, judged from their text."""
    packages, own = environment.packages, environment.torch_build
    for line in commands(fix, environment):
        if re.match(r"(unset|set|export) [\"']?(LD_LIBRARY_PATH|LD_PRELOAD|PYTHONPATH|PATH)\b", line):
            yield f"replaces a search path: {line}"
        command, _, looked_up = line.partition(" $(")
        words = shlex.split(command)
        if "install" not in words:
            continue
        wanted = {
            each.name: each for each in map(Requirement, filter(_is_requirement, words[words.index("install") + 1 :]))
        }
        torch = str(wanted["torch"].specifier).removeprefix("==") if "torch" in wanted else None
        has_torch = torch is not None or "(torch" in looked_up
        if "--force-reinstall" in words:
            if has_torch == ("--no-deps" in words):
                yield f"forces torch without its libraries, or another package with its dependencies: {line}"
            if any("==" not in str(each.specifier) for each in wanted.values()):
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
        if own and own.backend == "cuda" and (new.backend != "cuda" if new else environment.platform != "linux"):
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
    findings = [advised for each in found for advised in adviser.findings([each])]
    assert [(each.id, harm) for each in findings for fix in each.fixes for harm in harms(fix, environment)] == []
    assert [each.id for each in findings] == list(RULES)
    assert sum(bool(commands(fix, environment)) for each in findings for fix in each.fixes) > 400


@pytest.mark.parametrize(
    ("fix", "kind", "expected"),
    [
        (Fix("", ("torch",), reinstall=True), "PyPI", "install torch==2.5.1 fsspec==2024.6.1 --force-reinstall"),
        (
            Fix("", ("torch",), reinstall=True),
            "old driver",
            f"install torch==2.4.1+cu118 fsspec==2024.6.1 --force-reinstall --extra-index-url {INDEX}cu118",
        ),
        (
            Fix("", ("torch>=2.6",)),
            "old driver",
            f"install torch==2.6.0+cu118 torchvision==0.21.0+cu118 --index-url {INDEX}cu118",
        ),
        (
            Fix("", ("torch>=2.7",)),
            "no driver",
            f"install torch==2.7.1+cpu torchvision==0.22.1+cpu --index-url {INDEX}cpu",
        ),
        (Fix("", ("torch>=2.6",)), "Mac", "install torch==2.6.0 torchvision==0.21.0"),
        (Fix("", ("torch>=2.6",)), "short paste", "install torch==2.6.0 torchvision==0.21.0 torchaudio==2.6.0"),
        (
            Fix("", ("torch<2.8",)),
            "login node",
            f"install torch==2.7.1+cu128 torchvision==0.22.1+cu128 --index-url {INDEX}cu128",
        ),
        (
            Fix("", ("xformers>=0.0.30",)),
            "PyPI",
            "install torch==2.7.1 torchvision==0.22.1 xformers==0.0.31.post1 'numpy<2'",
        ),
        (Fix("", ("numpy",), reinstall=True), "PyPI", "install numpy==1.26.4 --force-reinstall --no-deps"),
        (Fix("", ("accelerate",), upgrade=True), "NGC", "install accelerate torch==2.6.0a0 --upgrade"),
        (Fix("Upgrade to the newest", ("accelerate",)), "conda", "install accelerate torch==2.5.1"),
        (Fix("", ("transformers",)), "PyPI", "install transformers 'transformers<5.19' --upgrade"),
        (
            Fix("", ("huggingface-hub",), upgrade=True),
            "PyPI",
            "install huggingface-hub 'huggingface-hub<1.0' --upgrade",
        ),
        (Fix("", ("opencv-python-headless",)), "PyPI", "install opencv-python-headless 'numpy<2'"),
        (
            Fix("", ("peft>=0.12", "trl>=0.9")),
            "short paste",
            "install 'peft>=0.12' 'trl>=0.9' torch==2.4.1 'transformers<5.14'",
        ),
    ],
)
def test_the_command(fix, kind, expected):
    assert lines(fix, ENVIRONMENTS[kind]) == [expected]


@pytest.mark.parametrize(
    ("fix", "environment", "reason"),
    [
        (Fix("", ("torch>=2.6",)), ENVIRONMENTS["conda"], "came from conda"),
        (Fix("", ("torch",), reinstall=True), ENVIRONMENTS["NGC"], "special build"),
        (Fix("", ("torch>=2.6",)), ENVIRONMENTS["ROCm"], "index that your torch came from"),
        (Fix("", ("torch>=2.6",)), Environment(), "is unknown"),
        (Fix("", ("torch<2.7",)), ENVIRONMENTS["CUDA 13"], "No published build"),
        (Fix("", ("torch>=2.9",)), replace(PYPI, python="3.9.18"), "No published build"),
        (Fix("", ("torch>=2.7",)), replace(PYPI, glibc="2.17"), "No published build"),
        (Fix("", ("torch>=2.7",)), machine("2.6.0+cu124", "vllm==0.8.5"), "vllm is compiled for the present torch"),
        (Fix("", ("vllm<0.8",)), machine("2.6.0+cu124", "vllm==0.8.5"), "brings its own torch"),
        (Fix("", ("triton>=3.4",)), PYPI, "requires Triton 3.1"),
        (Fix("", ("nvidia-nccl-cu12>=2.26.5",)), ENVIRONMENTS["CUDA 13"], "built for CUDA 12"),
        (Fix("", ("nvidia-cudnn-cu12>=9.15",)), machine("2.3.1+cu121"), "release 8"),
        (Fix("", ("transformers>=5.23",)), PYPI, "needs a newer torch"),
        (Fix("", ("tokenizers>=0.22",)), PYPI, "transformers requires tokenizers"),
        (Fix("", remove=("nvidia-cudnn-cu11",)), PYPI, "torch may stop working"),
        (Fix("", remove=("xformers",)), machine("2.6.0", "unsloth==2025.6.3"), "unsloth may stop working"),
        (Fix("", ("peft",), reinstall=True), replace(PYPI, origins={"peft": Origin("editable")}), "from its source"),
    ],
)
def test_where_no_command_is_safe_the_fix_says_why(fix, environment, reason):
    made = safe(fix, environment)
    assert reason in made.summary
    assert made.manual
    assert commands(made, environment) == []


def test_reinstalling_a_companion_never_moves_torch():
    environment = machine("2.6.0+cu124", "torchvision==0.20.1")
    fix = Fix("", ("torchvision==0.20.1",), reinstall=True)
    assert lines(fix, environment) == ["install torchvision==0.20.1 --force-reinstall --no-deps"]


def test_a_torch_known_only_by_its_series_is_held_as_it_is():
    environment = Environment(packages={"torch": "2.5.*", "torchvision": "0.19.1"})
    (line,) = lines(Fix("", ("torchvision==0.20.0",), reinstall=True), environment)
    assert line == "install 'torchvision==0.20.*' $(python -m pip list --format=freeze | grep -iE '^(torch)==')"


def test_what_the_job_needs_is_not_removed():
    assert safe(Fix("", remove=("deepspeed",)), PYPI, distributed="deepspeed").manual
    assert not safe(Fix("", remove=("deepspeed",)), PYPI, distributed="ddp").manual
    without = Fix("", remove=("flash-attn",), set={"attention": "sdpa"})
    assert not safe(without, PYPI).manual
    assert not safe(without, PYPI, attention="flash_attention_2").manual


def test_flash_attention_is_built_again_for_a_new_torch():
    assert lines(Fix("", ("torch>=2.12",)), ENVIRONMENTS["CUDA 13"]) == [
        "install torch==2.12.1 torchvision==0.27.1",
        "install flash-attn==2.8.3 --force-reinstall --no-deps --no-build-isolation --no-cache-dir",
    ]


def test_wheels_that_another_generation_overwrote_are_laid_again():
    environment = machine("2.11.0+cu130", "nvidia-nccl-cu12==2.27.5 nvidia-nccl-cu13==2.28.9")
    fix = Fix("", ("torch<2.11",), index_url=f"{INDEX}cu128")
    assert lines(fix, environment) == ["install torch==2.10.0 fsspec==2024.6.1 --force-reinstall"]


@pytest.mark.parametrize("kind", ["no driver", "Mac", "ROCm"])
@pytest.mark.parametrize("rule", ["torch-without-cuda", "unsloth-sees-no-gpu", "blackwell-unknown-to-torch"])
def test_no_cuda_torch_is_advised_where_it_cannot_run(kind, rule):
    environment = ENVIRONMENTS[kind]
    found = finding_of(rule, RULES[rule], environment, "error", "known", [])
    first = safe(found.fixes[0], environment)
    assert (first.install, first.summary[:16]) == ((), "Run on a machine")


def test_a_missing_torch_is_the_cpu_build_where_there_is_no_driver():
    bare = Environment(interpreter="python", platform="linux", packages_complete=True, gpus=())
    assert safe(Fix("", ("torch",)), bare).index_url == f"{INDEX}cpu"


@given(
    st.sampled_from(["2.1.2+cu118", "2.3.1+cu121", "2.6.0+cpu", "2.8.0", "2.11.0+cu130", "2.16.0+cu132"]),
    st.sampled_from([">=2.4", ">=2.7.1", "<2.6", "<2.11", "==2.9.0", ">=2.12"]),
    st.sampled_from([None, "470.82.01", "550.54.15", "580.65"]),
    st.sampled_from([None, (A100,), (RTX_5090,)]),
)
def test_check_and_fix_choose_the_same_torch(torch, bounds, driver, gpus):
    environment = machine(torch, "torchvision==0.18.1 torchaudio==2.3.1", driver=driver, gpus=gpus)
    found = from_rule(RuleFix("", (f"torch{bounds}",)), environment)
    printed = safe(found.fixes[0], environment)
    ((_, cure),) = cures_of(found, take_stock(environment, None, ()))
    assert printed.manual == (cure.refusal is not None)
    assert (tuple(map(str, cure.wanted)), cure.index_url) == (printed.install, printed.index_url)
    assert safe(printed, environment) == printed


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
    for fix in Adviser(environment, Job(), RULES).fixes(found.fixes):
        assert all(Requirement(text).name for text in (*fix.install, *fix.keep, *fix.rebuild))
        assert all(shlex.split(line) for line in commands(fix, environment))


def test_a_fix_that_cannot_be_made_safe_keeps_only_its_words():
    found = replace(from_rule(RuleFix("Mend it"), PYPI), fixes=(Fix("Mend it", ("not a requirement",)),))
    kept, crash = Adviser(PYPI, Job(), RULES).findings([found])
    assert (kept.fixes, crash.id) == ((Fix("Mend it"),), "check-crashed")


def test_two_floors_for_torch_come_to_one_build():
    holdings = take_stock(ENVIRONMENTS["short paste"], None, ())
    found = [from_rule(RuleFix("", (text,)), holdings.environment) for text in ("torch>=2.5", "torch>=2.7")]
    cures = with_one_torch([cure for each in found for _, cure in cures_of(each, holdings)])
    assert [str(each) for cure in cures for each in cure.wanted] == ["torch==2.7.1"]


@pytest.mark.parametrize(
    ("name", "value", "before", "after"),
    [
        ("PYTORCH_CUDA_ALLOC_CONF", "a:True", "b:1", "b:1,a:True"),
        ("PYTORCH_CUDA_ALLOC_CONF", "a:True", None, "a:True"),
        ("LD_PRELOAD", "/my $lib.so", "libc.so.6", "/my $lib.so:libc.so.6"),
        ("PYTHONPATH", "/site", None, "/site"),
    ],
)
def test_a_list_is_added_to(name, value, before, after):
    (line,) = lines(from_rule(RuleFix("", env={name: value}), Environment()).fixes[0], Environment())
    shell = ["/bin/sh", "-c", f'{line}; printf %s "${name}"']
    assert subprocess.run(shell, env={name: before} if before else {}, capture_output=True, text=True).stdout == after


def test_a_known_option_is_replaced_and_the_others_stay():
    name = "PYTORCH_CUDA_ALLOC_CONF"
    environment = replace(PYPI, variables={name: "expandable_segments:True,max_split_size_mb:64"})
    (fix,) = from_rule(RuleFix("", env={name: "expandable_segments:False"}), environment).fixes
    assert fix.env == {name: "max_split_size_mb:64,expandable_segments:False"}


def test_an_unknown_version_is_looked_up_by_the_command(tmp_path):
    listing = "torch==2.4.1+cu118\\ntorchao==0.9\\ntyping_extensions==4.9\\n"
    (tmp_path / "python").write_text(f'#!/bin/sh\n[ "$3" = list ] && printf "{listing}" || echo "$@"\n')
    (tmp_path / "python").chmod(0o755)
    (line,) = commands(safe(Fix("", ("torch",), reinstall=True), Environment()), Environment())
    done = subprocess.run(line, shell=True, env={"PATH": f"{tmp_path}:{os.defpath}"}, capture_output=True, text=True)
    assert done.stdout == "-m pip install --force-reinstall torch==2.4.1+cu118 typing_extensions==4.9\n"


def test_no_command_undoes_that_of_another_finding():
    environment = machine("2.4.1+cu121", "flash-attn==2.6.3", gpus=(RTX_5090,), driver="570.86.10")
    wanted = [RuleFix(summary="Upgrade", install=(text,)) for text in ("flash-attn>=2.7.3", "torch>=2.7")]
    findings = Adviser(environment, Job(), RULES).findings(from_rule(fix, environment) for fix in wanted)
    printed = " ".join(line for each in findings for line in commands(each.fixes[0], environment))
    assert re.findall(r"(?:torch|flash-attn)[=>]=[\d.]+", printed) == ["flash-attn>=2.7.3", "torch==2.7.1"]


def test_no_cuda_build_is_chosen_blind():
    fix = matching_torch(Environment(), "Install a torch for this GPU")
    assert "depends on the GPU and its driver" in fix.summary
    assert lines(fix, Environment()) == []


@pytest.mark.parametrize(
    ("others", "reason"), [("", None), ("transformers==4.52.4", "needs a newer torch"), ("numpy==2.1.3", "NumPy 1")]
)
def test_torch_does_not_go_back_below_what_the_others_need(others, reason):
    made = safe(Fix("Go back", install=("torch<2.1",)), machine("2.5.1+cu118", others, gpus=(A100,)))
    assert reason in made.summary if reason else made.install == ("torch==2.0.1+cu118",)
    assert made.manual == bool(reason)


def test_a_paste_shows_that_torch_came_from_conda():
    listing = "# Name  Version  Build  Channel\npytorch  2.1.2  py3.11_cuda11.8_cudnn8.7.0_0  pytorch\n"
    upgrade = Fix("Upgrade", install=("torch>=2.3",))
    assert lines(upgrade, pasted_in([(listing, "list.txt")]).environment) == []
    assert lines(upgrade, pasted_in([(listing, "list.txt"), ("torch==2.2.0", "now.txt")]).environment) != []


def test_uv_is_not_advised_where_it_would_not_see_torch(venv, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    (venv.site / "shared.pth").write_text(str(Venv(tmp_path / "shared").add_torch("2.6.0+cpu").site))
    assert collect(str(venv.python), math.inf).installer == "pip"
    venv.add_torch("2.6.0+cpu")
    assert collect(str(venv.python), math.inf).installer == "uv"
