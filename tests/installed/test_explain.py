"""Error messages of the dynamic linker and of compiled packages, and the findings that explain them."""

# ruff: noqa: E501 - messages are kept whole
import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from envdoctor.advice.adviser import Adviser
from envdoctor.installed.explain import binary_failure_finding
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure, Frame
from envdoctor.model.installs import BinaryFault, Damage
from envdoctor.model.job import Job
from envdoctor.render.commands import commands
from tests.support.installs import findings

SITE = "/opt/env/lib/python3.10/site-packages"
OTHER = "built-for-another-torch"
ABSENT = "cannot open shared object file: No such file or directory"
CASES = [
    (f"{SITE}/flash_attn_2_cuda.cpython-310-x86_64-linux-gnu.so: undefined symbol: _ZN3c104cuda9SetDeviceEi", "", OTHER, "flash-attn"),
    (f"{SITE}/vllm/_C.abi3.so: undefined symbol: _ZNK3c1011StorageImpl27throw_data_ptr_access_errorEv", "", OTHER, "vllm"),
    (f"{SITE}/torch/lib/../../nvidia/cusparse/lib/libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1, version libnvJitLink.so.12", "torch", "cuda-library-mismatch", "nvjitlink"),
    (f"{SITE}/torch/lib/libtorch_cuda.so: undefined symbol: ncclCommRegister", "torch", "cuda-library-mismatch", "nccl"),
    (f"{SITE}/nvidia/cublas/lib/libcublas.so.11: symbol cublasLtGetStatusString version libcublasLt.so.11 not defined in file", "torch", "cuda-library-mismatch", "cublas"),
    ("/usr/lib/libcudnn_cnn_train.so.8: undefined symbol: _ZN5cudnn3cnn34layerNormFwdEv, version libcudnn_cnn_infer.so.8", "", "cuda-library-mismatch", "cudnn"),
    (f"libcudnn.so.9: {ABSENT}", "torch", "cuda-library-missing", "libcudnn.so.9"),
    ("libcublas.so.*[0-9] not found in the system path ['']", "torch", "cuda-library-missing", "libcublas"),
    (f"libcudart.so.11.0: {ABSENT}", "flash_attn", OTHER, "flash-attn"),
    (f"libc10_cuda.so: {ABSENT}", "torchaudio", OTHER, "torchaudio"),
    (f"/lib64/libc.so.6: version `GLIBC_2.32' not found (required by {SITE}/flash_attn_2_cuda.so)", "", "system-library-too-old", "flash-attn needs a newer glibc"),
    (f"/lib64/libstdc++.so.6: version `CXXABI_1.3.15' not found (required by {SITE}/scipy/a.so)", "", "system-library-too-old", "scipy needs a newer libstdc++"),
    ("operator torchvision::nms does not exist", "", OTHER, "torchvision"),
    ("Detected that PyTorch and TorchAudio were compiled with different CUDA versions.", "", OTHER, "torchaudio"),
    ("numpy.core.multiarray failed to import", "pyarrow", "built-for-numpy-1", "pyarrow"),
    ("numpy.dtype size changed, may indicate binary incompatibility. Expected 96 from C header, got 88 from PyObject", "sklearn", "built-for-numpy-1", "scikit-learn"),
    ("/src/vllm/_C.abi3.so: undefined symbol: _ZN5torch3jit17parseSchemaOrNameERKSsb", "", OTHER, "vllm"),
    (".../libtorchcodec_core6.so: undefined symbol: torch_dtype_float4_e2m1fn_x2", "", OTHER, "torchcodec"),
    ("undefined symbol: _ZN3c104cuda9SetDeviceEi", "", OTHER, "A compiled package"),
    ("undefined symbol ncclCommResume", "", "cuda-library-mismatch", "nccl"),
    ("DLL load failed while importing flash_attn_2_cuda: The specified procedure could not be found.", "", OTHER, "flash-attn"),
    ("[WinError 127] The specified procedure could not be found", "torchaudio", OTHER, "torchaudio"),
    ("Could not infer dtype of numpy.float32", "", "built-for-numpy-1", "torch"),
]  # fmt: skip
OLD_STRING, NEW_STRING = (
    "_ZN3c105ErrorC2ENS_14SourceLocationESs",
    "_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcEE",
)


def failure(message, package=""):
    return Failure("ImportError", message, (Frame(f"{package}/__init__.py", 1, "<module>"),) if package else ())


@pytest.mark.parametrize(("message", "package", "finding_id", "named"), CASES)
def test_a_message_is_explained_without_any_versions(message, package, finding_id, named):
    wrapped = Failure("RuntimeError", "Failed to import transformers.trainer", cause=failure(message, package))
    found = binary_failure_finding(wrapped, Environment())
    assert (found.id, found.certainty) == (finding_id, "confirmed")
    assert named in found.title
    assert found.fixes


def test_a_symbol_with_no_owner_points_at_the_companions_of_torch():
    environment = Environment(packages={"torch": "2.9.0"})
    found = binary_failure_finding(failure("Symbol not found: _torch_library_impl"), environment)
    assert found.fixes[1].install == ("torchvision==0.24.0", "torchaudio==2.9.0")


@pytest.mark.parametrize(
    "message",
    [
        f"libGL.so.1: {ABSENT}",
        f"libcuda.so.1: {ABSENT}",
        f"{SITE}/psycopg2/_psycopg.so: undefined symbol: PQconninfo",
        "Numpy is not available",
        "CUDA out of memory",
    ],
)
def test_other_messages_are_left_alone(message):
    assert binary_failure_finding(failure(message, "cv2"), Environment(packages={"numpy": "1.26.4"})) is None


@pytest.mark.parametrize(
    ("message", "facts"),
    [
        ("operator torchvision::nms does not exist", {}),
        ("operator torchvision::nms does not exist", {"binary_faults": (BinaryFault("torchvision", "torch-backend", "a"),)}),
        ("No module named 'peft.utils'", {"binary_faults": (), "damage": (Damage("peft", "missing-files", breaks=("peft",)),)}),
    ],
)  # fmt: skip
def test_a_failure_merges_with_the_static_finding(message, facts):
    environment = Environment(packages={"torch": "2.6.0+cpu", "torchvision": "0.20.1"}, **facts)
    (static,), seen = findings(environment), binary_failure_finding(failure(message), environment)
    assert (seen.id, seen.title, seen.fixes) == (static.id, static.title, static.fixes)


@pytest.mark.parametrize(
    ("message", "packages", "requirements"),
    [
        (f"flash_attn_2_cuda.so: undefined symbol: {OLD_STRING}", {"torch": "2.7.0", "flash-attn": "2.7.4.post1"}, ["flash-attn>=2.8.0", "torch<2.7"]),
        (f"flash_attn_2_cuda.so: undefined symbol: {NEW_STRING}", {"torch": "2.6.0", "flash-attn": "2.8.3"}, ["flash-attn==2.7.4.post1", "torch>=2.7"]),
        ("undefined symbol: _ZN3c104cuda9SetDeviceEi", {"torch": "2.3.0", "flash-attn": "2.5.7"}, ["flash-attn>=2.5.8", "torch==2.2.*"]),
        ("Could not load libtorchcodec", {"torch": "2.8.0", "torchcodec": "0.8.1"}, ["torchcodec==0.7.*", "torch==2.9.*"]),
        ("operator torchvision::nms does not exist", {"torch": "2.5.*", "torchvision": "0.19.1"}, ["torchvision==0.20.0", "torch==2.4.1"]),
    ],
)  # fmt: skip
def test_either_the_extension_or_torch_can_move(message, packages, requirements):
    found = binary_failure_finding(failure(message), Environment(packages=packages))
    assert [fix.install[0] for fix in found.fixes[:2]] == requirements


def test_torchcodec_beside_its_own_torch_is_not_blamed():
    environment = Environment(packages={"torch": "2.13.0", "torchcodec": "0.12.0"})
    assert binary_failure_finding(failure("Could not load libtorchcodec"), environment) is None


def test_a_missing_nccl_symbol_beside_two_wheels_removes_the_older():
    environment = Environment(packages={"nvidia-nccl-cu12": "2.29.3", "nvidia-nccl-cu13": "2.29.7"})
    found = binary_failure_finding(failure("undefined symbol: ncclCommResume"), environment)
    assert found.severity == "error"
    assert commands(Adviser(environment, Job(), {}).safe_fixes(found.fixes)[0], environment) == [
        "python -m pip uninstall nvidia-nccl-cu12 -y",
        "python -m pip install nvidia-nccl-cu13==2.29.7 --force-reinstall --no-deps",
    ]


@given(st.sampled_from(CASES), st.integers(0, 150), st.text(max_size=5), st.text(max_size=5))
def test_a_garbled_message_gives_only_fixes_that_can_be_installed(case, at, noise, package):
    found = binary_failure_finding(failure(case[0][:at] + noise + case[0][at:], package), Environment())
    for fix in found.fixes if found else ():
        for requirement in (*fix.install, *fix.remove):
            assert Requirement(requirement).name


def test_without_versions_the_commands_still_move_torchvision():
    found = binary_failure_finding(failure("operator torchvision::nms does not exist"), Environment())
    first = Adviser(Environment(), Job(), {}).safe_fixes(found.fixes)[0]
    assert commands(first, Environment()) == [
        "python -m pip install torchvision --upgrade $(python -m pip list --format=freeze | grep -iE '^(torch)==')"
    ]


@pytest.mark.parametrize(
    ("message", "torch", "wheel", "requirement"),
    [
        ("undefined symbol: ncclCommResume", "2.13.0", "nvidia-nccl-cu12", "torch==2.13.0"),
        ("undefined symbol: ncclCommResume", "2.8.0+cu128", "nvidia-nccl-cu12", "torch==2.8.0"),
        (f"libnccl.so.2: {ABSENT}", "2.13.0", "nvidia-nccl-cu12", "torch==2.13.0"),
        (f"libnccl.so.2: {ABSENT}", "2.8.0", "nvidia-nccl-cu11", "torch==2.8.0"),
        (f"libcublas.so.12: {ABSENT}", "2.8.0", "nvidia-cublas", "torch==2.8.0"),
        (f"libnccl.so.2: {ABSENT}", "2.8.0", "nvidia-nccl-cu12", "nvidia-nccl-cu12==2.21.5"),
    ],
)  # fmt: skip
def test_a_listed_cuda_wheel_is_reinstalled_only_if_it_can_be_the_right_one(message, torch, wheel, requirement):
    fixes = binary_failure_finding(failure(message), Environment(packages={"torch": torch, wheel: "2.21.5"})).fixes
    (fix,) = [fix for fix in fixes if fix.install]
    assert (fix.install, fix.reinstall) == ((requirement,), True)
