"""Compiled packages, with small shared objects from gcc, which the real linker is asked to load as well."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from envdoctor.advice.adviser import Adviser
from envdoctor.installed.binaries.elf import Elf
from envdoctor.model.environment import Environment, Gpu, TorchBuild
from envdoctor.model.installs import Toolchain
from envdoctor.model.job import Job
from tests.support.cli import problems, report
from tests.support.installs import findings, gather, install, library, loads, summary
from tests.support.stacks import stack

pytestmark = pytest.mark.usefixtures("compiler")
EMPTY, ZEROS = "_ZN2at5emptyEv", "_ZN2at5zerosEv"
OLD_STRING = "_ZN3c105ErrorC2ESs"
NEW_STRING = "_ZN3c105ErrorC2ENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
ORIGIN = "$ORIGIN/../../nvidia/nccl/lib"


def add_torch(venv, version="2.6.0+cpu", cuda=None, **python_library):
    folder = venv.add_torch(version, cuda=cuda).site / "torch" / "lib"
    c10 = library(folder / "libc10.so", defines=[EMPTY, NEW_STRING])
    options = {"needs": [], "rpath": "$ORIGIN"} | python_library
    options["needs"] = [c10, *options["needs"]]
    library(folder / "libtorch_python.so", **options)
    return folder


def add_extension(venv, name="torchvision", version="0.20.1", file="torchvision/_C.so", **options):
    needs = [venv.site / "torch/lib/libc10.so", *options.pop("needs", [])]
    path = library(venv.site / file, needs=needs, **options)
    install(venv, name, version, {file: None}, "torch")
    return path


def add_cuda_torch(venv, **search):
    nccl = library(venv.site / "nvidia/nccl/lib/libnccl.so.2", defines=["ncclCommRegister"])
    install(venv, "nvidia-nccl-cu12", "2.21.5", {})
    return add_torch(venv, "2.6.0+cu124", "12.4", needs=[nccl], uses=["ncclCommRegister"], **search)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"uses": [EMPTY]}, None),
        ({"uses": [EMPTY], "weak": [ZEROS]}, None),
        ({"uses": [ZEROS]}, "torch-symbols"),
        ({"uses": ["aoti_torch_new_thing"]}, "torch-symbols"),
        ({"uses": [OLD_STRING]}, "cxx-abi"),
    ],
)
def test_an_extension_is_at_fault_exactly_when_the_linker_refuses_it(venv, options, kind):
    torch = add_torch(venv) / "libtorch_python.so"
    assert loads(torch, add_extension(venv, **options)) == (kind is None)
    assert [fault.kind for fault in gather(venv).binary_faults] == ([kind] if kind else [])


def test_the_culprit_and_its_matching_release_are_named_once_and_survive_a_saved_report(venv, tmp_path):
    add_torch(venv)
    add_extension(venv, uses=[ZEROS])
    install(venv, "transformers", "4.50.0", {})
    install(venv, "pillow", "11.0.0", {})
    metadata = venv.site / "torchvision-0.20.1.dist-info/METADATA"
    metadata.write_text(metadata.read_text() + "Requires-Dist: torch==2.5.1\n")
    answer = venv.report()
    found = answer["findings"][0]
    assert problems(answer) == {"built-for-another-torch": "error"}
    assert (answer["status"], found["title"]) == (1, "torchvision 0.20.1 is not built for torch 2.6.0+cpu")
    assert [fix["install"] for fix in found["fixes"]] == [
        ["torchvision==0.21.0+cpu"],
        ["torch==2.5.1+cpu", "torchvision==0.20.1+cpu"],
        [],
    ]

    (tmp_path / "report.json").write_text(json.dumps(answer))
    assert report("--from", tmp_path / "report.json")["findings"][0] == found


def test_a_cuda_extension_beside_a_cpu_torch(venv, tmp_path):
    add_torch(venv)
    add_extension(venv, version="0.21.0", needs=[library(tmp_path / "libc10_cuda.so")])
    (fault,) = gather(venv).binary_faults
    assert (fault.kind, fault.needs) == ("torch-backend", ("libc10_cuda.so",))


def test_an_extension_for_another_cuda_major(venv, tmp_path):
    add_cuda_torch(venv, rpath=f"$ORIGIN:{ORIGIN}")
    runtime = library(tmp_path / "libcudart.so.7")
    add_extension(venv, "flash-attn", "2.7.4", "flash_attn_2_cuda.abi3.so", needs=[runtime])
    environment = gather(venv)
    assert [fault.kind for fault in environment.binary_faults] == ["cuda-major"]
    assert summary(environment) == {"built-for-another-torch": "warning"}
    assert summary(environment, attention="flash_attention_2")["built-for-another-torch"] == "error"


def test_one_library_that_loads_is_enough_for_an_unknown_package(venv):
    add_torch(venv)
    c10 = [venv.site / "torch/lib/libc10.so"]
    library(venv.site / "kernel/new.so", needs=c10, uses=[ZEROS])
    library(venv.site / "kernel/old.so", needs=c10, uses=[EMPTY])
    install(venv, "kernel", "1.0", {"kernel/new.so": None, "kernel/old.so": None}, "torch")
    assert gather(venv).binary_faults == ()
    library(venv.site / "kernel/old.so", needs=c10, uses=[ZEROS])
    assert summary(gather(venv)) == {"built-for-another-torch": "warning"}


@pytest.mark.parametrize(
    ("search", "defines", "expected"),
    [
        ("rpath", [], {}),
        ("runpath", [], {"cuda-library-mismatch": "error"}),
        ("runpath", ["ncclCommRegister", *(f"other{n}" for n in range(200))], {"cuda-library-shadowed": "warning"}),
    ],
)
def test_the_library_path_beats_a_runpath_and_not_an_rpath(venv, tmp_path, monkeypatch, search, defines, expected):
    torch = add_cuda_torch(venv, **{"rpath": None, search: f"$ORIGIN:{ORIGIN}"})
    assert summary(gather(venv)) == {}
    library(tmp_path / "cuda/libnccl.so.2", defines=defines)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "cuda"), prepend=os.pathsep)
    assert loads(torch / "libtorch_python.so") == ("error" not in expected.values())
    environment = gather(venv)
    assert summary(environment) == expected
    assert [each.fixes[0].env for each in findings(environment)] == [{"LD_LIBRARY_PATH": None}] * len(expected)


@pytest.mark.parametrize("place", ["apart", "beside the driver", "preloaded"])
def test_after_the_cure_the_linker_finds_torchs_library_and_the_driver(venv, tmp_path, monkeypatch, place):
    torch = add_cuda_torch(venv, rpath=None, runpath=f"$ORIGIN:{ORIGIN}") / "libtorch_python.so"
    library(tmp_path / "driver/libcuda.so.1")
    stranger = library(tmp_path / ("driver" if place == "beside the driver" else "cuda") / "libnccl.so.2")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "driver"), prepend=os.pathsep)
    if place == "preloaded":
        monkeypatch.setenv("LD_PRELOAD", f"libm.so.6:{stranger}")
    else:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(stranger.parent), prepend=os.pathsep)
    assert not loads(torch)
    environment = replace(gather(venv), interpreter=str(venv.python))
    (found,) = Adviser(environment, Job(), {}, here=True).findings(findings(environment))
    ((name, value),) = found.fixes[0].env.items()
    monkeypatch.setenv(name, value)
    assert loads(torch, "libcuda.so.1")
    assert os.environ.get("LD_PRELOAD", "libm.so.6") == "libm.so.6"


def test_what_torch_preloads_is_safe_from_the_library_path(venv, tmp_path, monkeypatch):
    torch = add_cuda_torch(venv, rpath=None, runpath=f"$ORIGIN:{ORIGIN}")
    library(torch / "libtorch_global_deps.so", needs=[library(torch / "libcudart.so.12")], rpath="$ORIGIN")
    source = 'libs = ["libnccl.so.*[0-9]"]\nopen("/proc/self/maps")\n_preload_cuda_deps(required=False)\n'
    (torch.parent / "__init__.py").write_text(source)
    library(tmp_path / "cuda/libnccl.so.2")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "cuda"), prepend=os.pathsep)
    assert summary(gather(venv)) == {}


def test_a_cuda_library_that_went_with_its_twin(venv):
    add_cuda_torch(venv, rpath=f"$ORIGIN:{ORIGIN}")
    assert summary(gather(venv)) == {}
    (venv.site / "nvidia/nccl/lib/libnccl.so.2").unlink()
    (found,) = findings(gather(venv))
    assert (found.id, found.severity) == ("cuda-library-missing", "error")
    assert found.fixes[0].install == ("nvidia-nccl-cu12==2.21.5",)


@pytest.mark.parametrize(("name", "version"), [("libm.so.6", "GLIBC_2.99"), ("libstdc++.so.6", "GLIBCXX_3.4.99")])
def test_a_wheel_from_a_newer_system(venv, tmp_path, name, version):
    add_torch(venv)
    newer = library(tmp_path / name, defines=["future"], version=version)
    module = library(venv.site / "tokenizers/tokenizers.abi3.so", needs=[newer], uses=["future"])
    files = {"tokenizers/__init__.py": "from .tokenizers import x\n", "tokenizers/tokenizers.abi3.so": None}
    install(venv, "tokenizers", "0.21.0", files)
    install(venv, "transformers", "4.50.0", {}, "tokenizers")
    assert not loads(module)
    (found,) = findings(gather(venv))
    assert (found.id, found.severity, version in found.evidence[0]) == ("system-library-too-old", "error", True)


@pytest.mark.parametrize(
    ("numpy", "names", "expected"),
    [
        ("2.1.0", ["numpy.core"], {"built-for-numpy-1": "error"}),
        ("2.1.0", ["numpy._core", "numpy.core"], {}),
        ("1.26.4", ["numpy.core"], {}),
    ],
)
def test_a_build_for_numpy_1(venv, numpy, names, expected):
    add_torch(venv)
    library(venv.site / "scipy/_a.abi3.so", texts=["_ARRAY_API", *(f"{name}._multiarray_umath" for name in names)])
    install(venv, "scipy", "1.11.4", {"scipy/_a.abi3.so": None}, "numpy")
    install(venv, "numpy", numpy, {})
    install(venv, "transformers", "4.50.0", {})
    assert summary(gather(venv)) == expected


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return library(tmp_path_factory.mktemp("elf") / "liba.so", defines=["a"], uses=["b"], version="V_1", rpath="/x")


def test_what_is_read_of_a_library(sample):
    elf = Elf(str(sample))
    assert (elf.name, elf.imports, elf.rpath, elf.runpath, elf.cut_short) == ("liba.so", ["b"], ["/x"], [], False)
    assert "a" in elf.exports
    assert "V_1" in elf.versions


@given(st.integers(0, 17_000), st.lists(st.tuples(st.integers(-2000, 2000), st.integers(0, 255)), max_size=30))
def test_a_mangled_library_is_read_without_an_exception(sample, length, changes):
    data = bytearray(sample.read_bytes())
    for at, value in changes:
        data[at] = value
    for content in (data, sample.read_bytes()[:length]):
        sample.with_name("mangled.so").write_bytes(content)
        elf = Elf(str(sample.with_name("mangled.so")))
        read = [elf.name, *elf.needed, *elf.rpath, *elf.exports, *elf.imports, *elf.versions]
        assert all(isinstance(each, str) for each in [*read, *(version for _, version in elf.versions_needed)])
    assert elf.cut_short or length > 4096


def pasted(packages, **facts):
    return Environment(packages=dict(each.split("==") for each in packages.split()), **facts)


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
    ("release", "cuda", "override", "fix"),
    [
        ("0.45.0", "12.6", None, None),
        ("0.45.0", "12.8", None, ("bitsandbytes>=0.45.5",)),
        ("0.45.0", "12.8", "126", None),
        ("0.45.0", "12.6", "121", ()),
        ("0.50.0", "12.8", None, None),
        ("0.50.0", "14.0", None, ()),
    ],
)
def test_a_bitsandbytes_library_for_this_cuda(venv, monkeypatch, release, cuda, override, fix):
    venv.add_torch("2.7.0", cuda=cuda)
    files = {"bitsandbytes/__init__.py": "", "bitsandbytes/libbitsandbytes_cuda126.so": ""}
    install(venv, "bitsandbytes", release, files)
    monkeypatch.setenv("BNB_CUDA_VERSION", override or "")
    found = findings(gather(venv), quantization="4bit")
    assert [(each.severity, each.fixes[0].install) for each in found] == ([] if fix is None else [("error", fix)])


@pytest.mark.parametrize(
    ("toolchain", "nvcc", "job", "expected"),
    [
        (Toolchain(False, False, False), None, {}, {}),
        (Toolchain(True, False, True), None, {"compile": True}, {}),
        (Toolchain(False, True, True), None, {"compile": True}, {"compiler-missing": "error"}),
        (Toolchain(True, True, False), None, {"framework": "unsloth"}, {"compiler-missing": "error"}),
        (Toolchain(True, True, True), None, {"distributed": "deepspeed"}, {"nvcc-missing": "warning"}),
        (Toolchain(True, True, True), "12.1", {"distributed": "deepspeed", "offload": True}, {}),
        (
            Toolchain(True, True, True),
            "11.8",
            {"distributed": "deepspeed", "offload": True},
            {"nvcc-mismatch": "error"},
        ),
        (None, None, {"distributed": "deepspeed", "compile": True}, {}),
    ],
)
def test_what_compiling_needs(toolchain, nvcc, job, expected):
    facts = {"toolchain": toolchain, "nvcc": nvcc, "torch_build": TorchBuild("cuda", "12.4"), "gpus": (Gpu("A100"),)}
    assert summary(pasted("deepspeed==0.16.0", **facts), **job) == expected


def test_the_compilers_are_looked_for_as_triton_does(venv, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    assert gather(venv).toolchain.c
    monkeypatch.setenv("CC", "no-such-compiler")
    assert not gather(venv).toolchain.c


def wheel(folder, *requirements):
    pip = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    subprocess.run([*pip, "--target", folder, *requirements], check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("release", "fits"), [("0.24.1", True), ("0.20.1", False), ("0.26.0", False)])
def test_real_torchvision_wheels_against_a_real_cuda_torch(tmp_path_factory, monkeypatch, release, fits):
    folder = tmp_path_factory.getbasetemp() / "cuda-torch"
    if not folder.exists():
        wheel(folder, "torch==2.9.1", "nvidia-cuda-runtime-cu12==12.8.90")
    vision = wheel(tmp_path_factory.mktemp("vision"), f"torchvision=={release}")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [folder, vision])))
    faults = [fault for fault in gather(stack()).binary_faults if fault.package == "torchvision"]
    assert [fault.file for fault in faults] == ([] if fits else ["torchvision/_C.so"])


@pytest.mark.slow
def test_a_real_pyarrow_for_numpy_1(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(wheel(tmp_path, "pyarrow==14.0.2", "numpy==2.2.6")))
    assert subprocess.run([stack(), "-c", "import pyarrow"], capture_output=True).returncode != 0
    assert [(fault.package, fault.kind) for fault in gather(stack()).binary_faults] == [("pyarrow", "numpy-1")]
