import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import envdoctor
from envdoctor.hardware.tables import gpu_named
from envdoctor.model.environment import Environment
from envdoctor.sources.paste import parse_paste
from envdoctor.sources.pastes.names import known_package, listed_package
from tests.support.cli import DATA, problems, refusal, report, run, settings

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


@pytest.mark.parametrize(
    ("name", "capability", "memory"),
    [
        ("NVIDIA A100-SXM4-40GB", "8.0", 40960),
        ("A100", "8.0", None),
        ("NVIDIA A10", "8.6", 23028),
        ("Tesla V100 32G", "7.0", 32768),
        ("rtx3090ti", "8.6", 24576),
        ("Quadro RTX 6000", "7.5", 24576),
        ("NVIDIA RTX 6000 Ada Generation", "8.9", 49152),
        ("4090", "8.9", 24576),
        ("NVIDIA GeForce RTX 4090 ...", "8.9", None),
        ("NVIDIA RTX 6000...", None, None),
        ("NVIDIA A100-SXM...", "8.0", None),
        ("AMD Instinct MI300X", None, None),
    ],
)
def test_what_a_gpu_name_says(name, capability, memory):
    assert (gpu_named(name).compute_capability, gpu_named(name).memory_mib) == (capability, memory)


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("GPU: 2x RTX 3090", ["RTX 3090"] * 2),
        ("GPUs: Tesla T4 x 2", ["Tesla T4"] * 2),
        ("GPU 0: Tesla T4\nGPU 1: NVIDIA L4", ["Tesla T4", "NVIDIA L4"]),
        ("gpu: A100, 80GB", ["A100, 80GB"]),
        ("GPU: none", []),
    ],
)
def test_gpu_lines(line, names):
    assert [gpu.name for gpu in parse_paste(line, "").facts["gpus"]] == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("It does not work, please help", "nothing was recognised in standard input"),
        ("", "nothing was recognised"),
        ("Run pip install peft==0.5.0 and try torch 2.1", "nothing was recognised"),
        ('{"schema": 1', "cannot be read as an envdoctor report"),
        ('{"schema": 2, "environment": {}}', "its schema is 2"),
        ('{"schema": 1, "environment": {"gpus": 3}}', "gpus"),
        pytest.param("x" * (4 * 2**20 + 1), "limit of 4 MiB", id="too-large"),
    ],
)
def test_unusable_input_is_refused(text, message):
    assert message in refusal("--from", "-", stdin=text)


def test_a_missing_file_is_refused(tmp_path):
    assert "No such file" in refusal("--from", tmp_path / "gone.txt")


def test_files_combine_and_the_later_one_wins(tmp_path):
    (tmp_path / "first.txt").write_text("peft==0.4.0\ntorch==2.3.1+cu121\nDriver: 470.57.02")
    found = report("--from", tmp_path / "first.txt", "--from", "-", stdin="peft==0.5.0")
    assert found["environment"]["packages"] == {"peft": "0.5.0", "torch": "2.3.1+cu121"}
    assert problems(found) == {"driver-too-old": "error"}


def test_a_report_reads_back_to_the_same_report(venv, machine):
    machine("Tesla T4,7,5,15360", "Tesla T4,7,5,15360", driver="470.57.02", cuda=11040)
    venv.add_torch("2.2.2+cu121", "sm_75 sm_80", cuda="12.1").add("peft", "0.5.0", "numpy>=1.17")
    saved = run("--python", venv.python, "--no-probes", "--job", DATA / "fsdp.yaml", "--format", "json").stdout
    assert set(problems(json.loads(saved))) == {"driver-too-old", "bf16-before-ampere", "unmet-requirement"}
    assert run("--from", "-", "--format", "json", stdin=saved).stdout == saved


def test_a_stored_report_of_schema_1_still_opens():
    stored = json.loads((DATA / "report-schema-1.json").read_text())
    answer = report("--from", DATA / "report-schema-1.json")
    assert stored["environment"].items() <= answer["environment"].items()
    assert (answer["job"], answer["job_sources"]) == (stored["job"], stored["job_sources"])
    assert problems(answer)["bitsandbytes-fsdp-4bit"] == "error"


names = st.from_regex(r"[a-z][a-z0-9]{0,8}(-[a-z0-9]{1,5})?", fullmatch=True).filter(
    lambda name: listed_package(name) and not known_package(name)
)
versions = st.from_regex(r"[0-9]{1,3}(\.[0-9]{1,3}){0,2}(\.dev0|rc1|\.post1)?(\+cu12[0-9])?", fullmatch=True)


@given(st.dictionaries(names, versions, min_size=1), st.sampled_from(["", "- ", "  ", "> > "]), st.booleans())
def test_any_freeze_is_read_back(packages, prefix, shout):
    lines = [f"{prefix}{name.upper().replace('-', '_') if shout else name}=={v}" for name, v in packages.items()]
    assert parse_paste("\n".join(lines), "").facts["packages"] == packages


PIECES = [
    *["GPU: ", "Python: ", "OS: ", "Driver:", "torch==", "peft ", "Accelerate config: ", "a: {", "Job: peft=", "9x"],
    *["\n", ",", "0.4", ".*", "2.1.0+cu121", " not installed", "A100", "Package Version", "- ", "+ ", "[conda] "],
    *["CUDA used to build PyTorch: ", "GPU memory: ", "Successfully installed ", "| 0 T4 On | 0000:00:", "\u0663"],
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=6)))
def test_any_text_gives_a_valid_environment(pieces):
    environment = Environment(**parse_paste("".join(pieces), "").facts)
    assert msgspec.convert(msgspec.to_builtins(environment), Environment) == environment
