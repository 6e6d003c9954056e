"""Environments of every kind, and helpers that make a fix safe for one of them."""

from msgspec.structs import replace

from envdoctor.advice.adviser import Adviser
from envdoctor.model.environment import Environment, Gpu, Origin, TorchBuild
from envdoctor.model.job import Job
from envdoctor.model.source import SET_OPTION
from envdoctor.render.commands import commands
from envdoctor.rulebook.findings import finding_of
from envdoctor.rulebook.loader import load_rules
from envdoctor.runtime.cache import NO_CACHE
from envdoctor.torch_builds.published import build_tagged

RULES = load_rules((), NO_CACHE)
INDEX = "https://download.pytorch.org/whl/"
A100, RTX_5090 = Gpu("A100", "8.0"), Gpu("RTX 5090", "12.0")


def environment_with(torch, others="", **facts):
    """Returns a Linux environment with this torch, a few common packages and the `others`."""
    pins = f"torch=={torch} pip==25.0 numpy==1.26.4 fsspec==2024.6.1 transformers==4.46.3 {others}"
    packages = dict(pin.split("==") for pin in pins.split())
    known = {"interpreter": "python", "platform": "linux", "python": "3.11.7", "torch_build": build_tagged(torch)}
    return Environment(packages=packages, packages_complete=True, **known | facts)


PYPI = environment_with("2.5.1+cu124", "torchvision==0.20.1 xformers==0.0.28.post3", gpus=(A100,), driver="550.54.15")
ENVIRONMENTS = {
    "PyPI": PYPI,
    "uv": replace(PYPI, installer="uv"),
    "old driver": environment_with("2.4.1+cu118", "torchvision==0.19.1+cu118", gpus=(A100,), driver="470.82.01"),
    "CUDA 13": environment_with(
        "2.11.0+cu130", "torchvision==0.26.0 flash-attn==2.8.3", gpus=(RTX_5090,), driver="580.65"
    ),
    "login node": environment_with("2.8.0+cu128", "torchvision==0.23.0", gpus=()),
    "no driver": environment_with("2.6.0+cpu", "torchvision==0.21.0+cpu", gpus=()),
    "Windows": environment_with(
        "2.5.1+cu121", "torchvision==0.20.1+cu121", platform="windows", machine="AMD64", gpus=(A100,)
    ),
    "Mac": environment_with(
        "2.5.1", "torchvision==0.20.1", platform="macos", machine="arm64", torch_build=TorchBuild("mps")
    ),
    "ROCm": environment_with("2.5.1+rocm6.2", "torchvision==0.20.1+rocm6.2"),
    "conda": environment_with("2.5.1", origins={"torch": Origin("conda")}, torch_build=TorchBuild("cuda", "12.4")),
    "NGC": environment_with("2.6.0a0+df5bbc09d1.nv24.11", "apex==0.1", torch_build=TorchBuild("cuda", "12.6")),
    "short paste": Environment(packages={"torch": "2.4.1"}),
    "nothing known": Environment(),
}


def make_safe(fix, environment, **facts):
    (safe,) = Adviser(environment, Job.stated_by(SET_OPTION, facts), RULES).safe_fixes([fix])
    return safe


def safe_commands(fix, environment):
    """Returns the commands that are printed for the fix, without the call of pip."""
    return [line.removeprefix("python -m pip ") for line in commands(make_safe(fix, environment), environment)]


def from_rule(fix, environment):
    """Returns the finding of a rule that has this one fix."""
    rule = replace(RULES["cudnn-shadowed"], fix=(fix,))
    return finding_of("site", rule, environment, "error", "known", [])
