"""Metadata, libraries and cache entries that are garbage, and collectors that crash."""

import shutil
import time

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import envdoctor
from envdoctor.installed import collect, scan, toolkit
from envdoctor.installed.interpreter.find import describe_interpreter
from envdoctor.runtime.cache import write_atomically
from envdoctor.runtime.process import Child
from tests.support.cli import Venv, problems, refusal
from tests.support.installs import install, library

GARBAGE = bytes(range(255, -1, -1)) * 3
CORRUPTIONS = {
    "garbage": lambda path: path.write_bytes(GARBAGE),
    "empty": lambda path: path.write_bytes(b""),
    "nested": lambda path: path.write_bytes(b'{"url": "", "dir_info": {"a":' + b"[" * 50_000),
    "a folder": lambda path: path.mkdir(),
    "unreadable": lambda path: path.symlink_to(path.name),  # even for root
}
PACKAGES = {"numpy": "1.26.4", "torch": "2.5.1+cpu", "transformers": "4.46.0"}


@pytest.fixture
def rescan(venv):
    """Returns a function that scans an environment in which transformers requires numpy, with no cache."""
    venv.add_torch("2.5.1+cpu")
    install(venv, "transformers", "4.46.0", {"transformers/__init__.py": ""}, "numpy>=1.17")
    install(venv, "numpy", "1.26.4", {"numpy/__init__.py": ""})
    interpreter = describe_interpreter(str(venv.python), time.monotonic() + 120)
    return lambda: scan.scan_installation(str(venv.python), interpreter)[0]


def corrupt_in_every_way(path):
    """Corrupts a file in one way after another, and yields the name of each way."""
    path.parent.mkdir(exist_ok=True)
    for name, corrupt in CORRUPTIONS.items():
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink(missing_ok=True)
        corrupt(path)
        yield name


@pytest.mark.parametrize(
    "file", ["RECORD", "direct_url.json", "INSTALLER", "conda-meta", "conda-meta/numpy-1.0-0.json"]
)
def test_a_corrupt_file_that_no_import_needs_changes_nothing(venv, rescan, file):
    for how in corrupt_in_every_way((venv.folder if "conda" in file else venv.site / "numpy-1.26.4.dist-info") / file):
        found = rescan()
        assert (found.packages, found.damage, found.unmet_requirements, found.crashes) == (PACKAGES, (), (), ()), how


def test_corrupt_metadata_is_named_and_its_package_is_not_called_absent(venv, rescan):
    for how in corrupt_in_every_way(venv.site / "numpy-1.26.4.dist-info/METADATA"):
        found = rescan()
        assert (found.packages, found.unmet_requirements) == (PACKAGES, ()), how
        assert [(damage.paths, damage.breaks) for damage in found.damage] == [
            (("numpy-1.26.4.dist-info/METADATA",), ("transformers",))
        ]
    assert problems(venv.report()) == {"files-missing": "error"}
    shutil.rmtree(venv.site / "numpy")
    assert "numpy" not in rescan().packages


def test_a_corrupt_path_file(small):
    for how in corrupt_in_every_way(small.venv.site / "corrupt.pth"):
        try:
            assert envdoctor.check(python=small.venv.python, no_probes=True).verdict == "ready", how
        except envdoctor.EnvdoctorError as error:  # most releases of Python do not start at all
            assert how == "garbage"
            assert "a .pth file in its site-packages is damaged" in str(error)


def test_a_target_that_crashes_at_its_start_or_has_lost_its_python(venv):
    (venv.site / "crash.pth").write_text("import ctypes; ctypes.string_at(0)")
    assert "crashed as it started: Segmentation fault" in refusal("--python", venv.python)
    venv.python.unlink()
    venv.python.symlink_to(venv.folder / "removed")
    assert "removed, which does not exist" in refusal("--python", venv.python)


@pytest.fixture(scope="module")
def compiled(compiler, tmp_path_factory):
    """A CUDA torch and an extension, with a function that scans them."""
    venv = Venv(tmp_path_factory.mktemp("compiled") / "env").add_torch("2.6.0+cu124", cuda="12.4")
    c10 = library(venv.site / "torch/lib/libc10.so", defines=["_ZN2at5emptyEv"], version="V_1")
    python = library(venv.site / "torch/lib/libtorch_python.so", needs=[c10], rpath="$ORIGIN", texts=["", "sm_90"])
    extension = library(venv.site / "torchvision/_C.so", needs=[c10], uses=["_ZN2at5emptyEv"])
    install(venv, "torchvision", "0.21.0", {"torchvision/_C.so": None}, "torch", "numpy")
    install(venv, "numpy", "2.1.0", {})
    interpreter = describe_interpreter(str(venv.python), time.monotonic() + 120)
    return [c10, python, extension], lambda: scan.scan_installation(str(venv.python), interpreter)[0]


@settings(max_examples=80)
@given(
    victim=st.integers(0, 2),
    length=st.none() | st.integers(0, 15_000),
    flips=st.lists(st.tuples(st.integers(0, 63) | st.integers(-1300, 1300), st.integers(1, 255)), max_size=40),
)
def test_a_cut_or_mangled_library_crashes_no_collector(compiled, victim, length, flips):
    libraries, rescan = compiled
    whole = libraries[victim].read_bytes()
    data = bytearray(whole)
    for at, bits in flips:  # the headers are at either end
        data[at] ^= bits
    libraries[victim].write_bytes(data[:length])
    try:
        found = rescan()
    finally:
        libraries[victim].write_bytes(whole)
    assert (found.crashes, found.packages["torch"]) == ((), "2.6.0+cu124")
    if victim == 2 and not flips and length is not None and length < 4096:
        assert [damage.paths for damage in found.damage] == [("torchvision/_C.so",)]


def rewritten(path):
    """Well formed and with the right checksum, but with another answer's shape."""
    entry = msgspec.msgpack.decode(path.read_bytes()[4:])
    write_atomically(path, entry | {"value": [[1.5]], "results": 3})


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda path: path.write_bytes(GARBAGE), marks=pytest.mark.slow),
        lambda path: path.write_bytes(path.read_bytes().replace(b"2.5.1", b"1.5.1").replace(b"passed", b"failed")),
        rewritten,
        pytest.param(lambda path: write_atomically(path, [1, 2]), marks=pytest.mark.slow),
        pytest.param(lambda path: path.write_bytes(b""), marks=pytest.mark.slow),
        pytest.param(lambda path: (path.unlink(), path.mkdir()), marks=pytest.mark.slow),
    ],
    ids=["garbage", "flipped", "another answer", "another entry", "empty", "a folder"],
)
def test_every_kind_of_cache_entry_may_be_corrupt(small, monkeypatch, corrupt):
    (small.folder / "bin").mkdir()
    (small.folder / "bin/nvcc").write_text("#!/bin/sh\necho release 12.4")
    (small.folder / "bin/nvcc").chmod(0o755)
    (small.folder / "random.py").touch()  # a shadowing file, so that the imports are followed
    monkeypatch.chdir(small.folder)
    monkeypatch.setenv("CUDA_HOME", str(small.folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(small.cache))

    def check():
        answer = envdoctor.check(python=small.venv.python, probe="imports")
        return answer.environment, answer.findings, answer.probes[0].status

    before = check()
    entries = [path for path in small.cache.rglob("*") if path.is_file()]
    topics = {path.relative_to(small.cache).parts[1] for path in entries}
    assert topics >= {"rules", "installation", "required-imports", "nvcc", "api", "probes"}
    for entry in entries:
        corrupt(entry)
    assert check() == before


@pytest.mark.parametrize(
    ("module", "collector", "subject"),
    [
        (scan, "inspect_torch", "torch's build"),
        (scan, "file_damage", "damaged files"),
        (scan, "TorchProcess", "compiled packages"),
        (toolkit, "nvcc_version", "nvcc"),
        (collect, "with_gpus", "the GPUs"),
    ],
)
def test_a_collector_that_crashes_is_reported_and_the_others_stand(venv, monkeypatch, module, collector, subject):
    install(venv.add_torch("2.5.1+cpu"), "peft", "0.15.0", {"peft/__init__.py": ""}, "torch>=99")
    with monkeypatch.context() as patch:
        patch.setattr(module, collector, lambda *_: 1 / 0)
        answer = envdoctor.check(python=venv.python, no_probes=True)
    found = {finding.id: finding for finding in answer.findings}
    assert found.keys() == {"unmet-requirement", "check-crashed"}
    assert answer.unchecked == (found["check-crashed"].title + "; --debug shows the traceback",)
    assert subject in found["check-crashed"].title
    assert found["check-crashed"].evidence[0].startswith("ZeroDivisionError")
    assert (
        envdoctor.check(python=venv.python, no_probes=True).environment.crashes == ()
    )  # the crashed scan was not cached


def test_packages_that_could_not_be_listed_are_unknown_and_not_absent(small, monkeypatch):
    monkeypatch.setattr(scan, "installed_copies", lambda *_: 1 / 0)
    answer = envdoctor.check(python=small.venv.python, probe="imports")
    assert [crash.subject for crash in answer.environment.crashes] == ["the installed packages"]
    assert (answer.verdict, answer.probes[0].status) == ("incomplete", "passed")


def test_a_crash_of_the_probes_supervisor_leaves_the_rest_of_the_report(small, monkeypatch):
    monkeypatch.setattr("envdoctor.probing.flow.plan", lambda *_: 1 / 0)
    answer = envdoctor.check(python=small.venv.python)
    assert (answer.verdict, [finding.id for finding in answer.findings]) == ("incomplete", ["check-crashed"])
    assert answer.environment.packages["torch"] == "2.5.1+cpu"


def test_an_answer_counts_though_it_is_read_long_after_the_child_has_ended(venv, monkeypatch):
    """As when many tasks start together on few cores."""
    read = Child._read_messages
    monkeypatch.setattr(Child, "_read_messages", lambda *arguments: (time.sleep(1), read(*arguments)))
    assert describe_interpreter(str(venv.python), time.monotonic() + 60).prefix == str(venv.folder)
