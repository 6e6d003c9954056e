"""Compiled packages, built as small shared objects with gcc. The real dynamic linker is asked to load them too."""

import json
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from envdoctor.advice.adviser import Adviser
from envdoctor.model.job import Job
from tests.support.cli import problems, report
from tests.support.installs import findings, gather, install, library, loads, summary
from tests.support.stacks import stack

pytestmark = pytest.mark.usefixtures("compiler")
EMPTY, ZEROS = "_ZN2at5emptyEv", "_ZN2at5zerosEv"
OLD_STRING = "_ZN3c105ErrorC2ESs"
NEW_STRING = "_ZN3c105ErrorC2ENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
NCCL_FOLDER = "$ORIGIN/../../nvidia/nccl/lib"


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


def test_the_extension_and_its_matching_release_are_named_once_and_survive_a_saved_report(venv, tmp_path):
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
    add_cuda_torch(venv, rpath=f"$ORIGIN:{NCCL_FOLDER}")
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
    torch = add_cuda_torch(venv, **{"rpath": None, search: f"$ORIGIN:{NCCL_FOLDER}"})
    assert summary(gather(venv)) == {}
    library(tmp_path / "cuda/libnccl.so.2", defines=defines)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "cuda"), prepend=os.pathsep)
    assert loads(torch / "libtorch_python.so") == ("error" not in expected.values())
    environment = gather(venv)
    assert summary(environment) == expected
    assert [found.fixes[0].env for found in findings(environment)] == [{"LD_LIBRARY_PATH": None} for _ in expected]


@pytest.mark.parametrize("place", ["apart", "beside the driver", "preloaded"])
def test_after_the_fix_the_linker_finds_torchs_library_and_the_driver(venv, tmp_path, monkeypatch, place):
    torch = add_cuda_torch(venv, rpath=None, runpath=f"$ORIGIN:{NCCL_FOLDER}") / "libtorch_python.so"
    library(tmp_path / "driver/libcuda.so.1")
    other_nccl = library(tmp_path / ("driver" if place == "beside the driver" else "cuda") / "libnccl.so.2")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "driver"), prepend=os.pathsep)
    if place == "preloaded":
        monkeypatch.setenv("LD_PRELOAD", f"libm.so.6:{other_nccl}")
    else:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(other_nccl.parent), prepend=os.pathsep)
    assert not loads(torch)
    environment = replace(gather(venv), interpreter=str(venv.python))
    (found,) = Adviser(environment, Job(), {}, is_local=True).safe_findings(findings(environment))
    ((name, value),) = found.fixes[0].env.items()
    monkeypatch.setenv(name, value)
    assert loads(torch, "libcuda.so.1")
    assert os.environ.get("LD_PRELOAD", "libm.so.6") == "libm.so.6"


def test_what_torch_preloads_is_safe_from_the_library_path(venv, tmp_path, monkeypatch):
    torch = add_cuda_torch(venv, rpath=None, runpath=f"$ORIGIN:{NCCL_FOLDER}")
    library(torch / "libtorch_global_deps.so", needs=[library(torch / "libcudart.so.12")], rpath="$ORIGIN")
    source = 'libs = ["libnccl.so.*[0-9]"]\nopen("/proc/self/maps")\n_preload_cuda_deps(required=False)\n'
    (torch.parent / "__init__.py").write_text(source)
    library(tmp_path / "cuda/libnccl.so.2")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "cuda"), prepend=os.pathsep)
    assert summary(gather(venv)) == {}


def test_a_cuda_library_that_was_deleted_along_with_another_wheel(venv):
    add_cuda_torch(venv, rpath=f"$ORIGIN:{NCCL_FOLDER}")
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
    assert (found.id, found.severity) == ("system-library-too-old", "error")
    assert version in found.evidence[0]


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


def install_wheels(folder, *requirements):
    pip = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    subprocess.run([*pip, "--target", folder, *requirements], check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("release", "fits"), [("0.24.1", True), ("0.20.1", False), ("0.26.0", False)])
def test_real_torchvision_wheels_against_a_real_cuda_torch(tmp_path_factory, monkeypatch, release, fits):
    folder = tmp_path_factory.getbasetemp() / "cuda-torch"
    if not folder.exists():
        install_wheels(folder, "torch==2.9.1", "nvidia-cuda-runtime-cu12==12.8.90")
    vision = install_wheels(tmp_path_factory.mktemp("vision"), f"torchvision=={release}")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [folder, vision])))
    faults = [fault for fault in gather(stack()).binary_faults if fault.package == "torchvision"]
    assert [fault.file for fault in faults] == ([] if fits else ["torchvision/_C.so"])


@pytest.mark.slow
def test_a_real_pyarrow_for_numpy_1(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(install_wheels(tmp_path, "pyarrow==14.0.2", "numpy==2.2.6")))
    assert subprocess.run([stack(), "-c", "import pyarrow"], capture_output=True).returncode != 0
    assert [(fault.package, fault.kind) for fault in gather(stack()).binary_faults] == [("pyarrow", "numpy-1")]
