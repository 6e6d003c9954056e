"""A paste is read however it was saved, and says no more than it holds."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import envdoctor
from envdoctor.model.environment import Environment
from envdoctor.sources.pastes.names import known_package, listed_package
from envdoctor.sources.pastes.parser import parse_paste
from tests.support.cli import problems, report, settings

PASTE = """\
My environment

- Python version: 3.10.12
- Platform: Linux-5.15.0-x86_64-with-glibc2.35
- GPU type: NVIDIA GeForce RTX 3090
- Nvidia driver version: 535.104.05
torch==2.3.1+cu121
Flash_Attn==2.5.8  # built here
trl @ git+https://example.org/trl.git@1a2b3c4
peft>=0.4
"""
WHOLE_FREEZE = "torch==2.3.1\nfilelock==3\ntyping_extensions==4\nsympy==1\nnetworkx==3\nJinja2==3\n"


@pytest.mark.parametrize(
    "data",
    [
        PASTE.encode(),
        PASTE.replace("\n", "\r\n").encode("utf-8-sig"),
        PASTE.replace("\n", "\r\n").encode("utf-16"),
        PASTE.replace(" ", "\u00a0").encode("cp1252"),
        "".join(f"> {line}\n\n" for line in PASTE.splitlines()).encode(),
        "".join(f"\x1b[1;32m{line}\x1b[0m\n" for line in PASTE.splitlines()).encode(),
    ],
    ids=["clean", "bom", "powershell", "no-break-spaces", "quoted", "coloured"],
)
def test_a_paste_however_it_was_saved(tmp_path, data):
    (tmp_path / "paste.txt").write_bytes(data)
    found = envdoctor.check(from_=tmp_path / "paste.txt").environment
    assert (found.python, found.platform, found.glibc, found.driver) == ("3.10.12", "linux", "2.35", "535.104.05")
    assert [(gpu.name, gpu.compute_capability) for gpu in found.gpus] == [("NVIDIA GeForce RTX 3090", "8.6")]
    assert found.packages == {"torch": "2.3.1+cu121", "flash-attn": "2.5.8", "trl": "unknown"}
    assert (found.torch_build.backend, found.torch_build.version, found.packages_complete) == ("cuda", "12.1", False)


def test_a_paste_says_nothing_of_this_machine(machine):
    machine("Tesla T4,7,5,15360")
    answer = report("--from", "-", stdin="torch==2.3.1")
    assert [answer["environment"][key] for key in ("python", "gpus", "driver", "torch_build")] == [None] * 4
    assert answer["probes"] == []


def test_only_a_whole_freeze_shows_that_a_package_is_absent():
    job = settings(quantization="4bit")
    assert problems(report("--from", "-", *job, stdin="torch==2.3.1")) == {}
    assert problems(report("--from", "-", *job, stdin=WHOLE_FREEZE)) == {"library-missing": "error"}


def test_a_freeze_never_shows_that_setuptools_is_absent():
    assert problems(report("--from", "-", stdin=WHOLE_FREEZE + "accelerate==0.20.3")) == {}


names = st.from_regex(r"[a-z][a-z0-9]{0,8}(-[a-z0-9]{1,5})?", fullmatch=True).filter(
    lambda name: listed_package(name) and not known_package(name)
)
versions = st.from_regex(r"[0-9]{1,3}(\.[0-9]{1,3}){0,2}(\.dev0|rc1|\.post1)?(\+cu12[0-9])?", fullmatch=True)


@given(st.dictionaries(names, versions, min_size=1), st.sampled_from(["", "- ", "  ", "> > "]), st.booleans())
def test_any_freeze_is_read_back(packages, prefix, shout):
    lines = [f"{prefix}{name.upper().replace('-', '_') if shout else name}=={v}" for name, v in packages.items()]
    assert parse_paste("\n".join(lines), "").environment.packages == packages


PIECES = [
    *["GPU: ", "Python: ", "OS: ", "Driver:", "torch==", "peft ", "Accelerate config: ", "a: {", "Job: peft=", "9x"],
    *["\n", ",", "0.4", ".*", "2.1.0+cu121", " not installed", "A100", "Package Version", "- ", "+ ", "[conda] "],
    *["CUDA used to build PyTorch: ", "GPU memory: ", "Successfully installed ", "| 0 T4 On | 0000:00:", "\u0663"],
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=6)))
def test_any_text_gives_a_valid_environment(pieces):
    environment = parse_paste("".join(pieces), "").environment
    assert msgspec.convert(msgspec.to_builtins(environment), Environment) == environment
