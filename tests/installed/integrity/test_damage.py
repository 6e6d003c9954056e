"""Damaged installs, and those that only look damaged. The real Python's import says which is which."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from envdoctor.installed.records import recorded_code
from envdoctor.model.environment import TRAINER, Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.installs import Damage
from tests.support.cli import problems, report
from tests.support.installs import findings, gather, install, library, summary
from tests.support.stacks import JULY_2023, JULY_2024, pins, stack

PEFT = {
    "peft/__init__.py": "import tokenize\nfrom .utils import (\n    save,  # a, b\n)\ntry:\n    from . import extra\n"
    "except ImportError:\n    pass\n",
    "peft/utils/__init__.py": '"""\nimport peft.rare\n"""\n',
    "peft/utils/save.py": "from ..config import RANK\n",
    "peft/config.py": "RANK = 8\nALPHA = 16\n",
    "peft/extra.py": "x = 1\n",
    "peft/rare.py": "x = 1\n",
    "peft/tests/test_a.py": "x = 1\n",
}


@pytest.fixture
def env(venv):
    venv.add_torch("2.6.0+cpu")
    install(venv, "peft", "0.15.0", PEFT)
    assert summary(gather(venv)) == {}
    return venv


def imports(venv, cwd=None):
    code = "from peft.config import RANK; from tokenize import generate_tokens"
    return subprocess.run([venv.python, "-B", "-c", code], capture_output=True, cwd=cwd).returncode == 0


@pytest.mark.parametrize(
    ("path", "content", "severity"),
    [
        ("peft/utils", None, "error"),
        ("peft/utils/save.py", None, "error"),
        ("peft", None, "error"),
        ("peft/config.py", "", "error"),
        ("peft/config.py", "RAN", "error"),
        ("peft/config.py", "RANK = 4\n", None),
        ("peft/extra.py", None, "warning"),
        ("peft/rare.py", None, "warning"),
        ("peft/tests", None, None),
    ],
)
def test_a_lost_file_is_an_error_exactly_when_the_import_fails(env, path, content, severity):
    target = env.site / path
    if target.is_dir():
        shutil.rmtree(target)
    else:
        target.unlink()
    if content is not None:
        target.write_text(content)
    assert imports(env) == (severity != "error")
    found = [(finding.id, finding.severity, finding.fixes[0].install) for finding in findings(gather(env))]
    assert found == ([("files-missing", severity, ("peft==0.15.0",))] if severity else [])


@pytest.mark.parametrize(("file", "severity"), [("modeling_llama", "error"), ("modeling_flax_llama", "warning")])
def test_a_lost_file_of_the_jobs_model(file, severity):
    damage = Damage("transformers", "missing-files", (f"transformers/models/llama/{file}.py",))
    assert summary(Environment(damage=(damage,)), model_type="llama") == {"files-missing": severity}


@pytest.mark.parametrize("victim", ["safetensors/_rust.abi3.so", "safetensors.libs/libhelp.so.1"])
def test_a_library_that_is_truncated_in_place(env, compiler, victim):
    helper = library(env.site / "safetensors.libs/libhelp.so.1")
    library(env.site / "safetensors/_rust.abi3.so", needs=[helper])
    files = {"safetensors/__init__.py": "from ._rust import x\n", "safetensors/_rust.abi3.so": None}
    install(env, "safetensors", "0.5.0", files | {"safetensors.libs/libhelp.so.1": None})
    install(env, "accelerate", "1.0", {}, "safetensors")
    assert summary(gather(env)) == {}
    os.truncate(env.site / victim, 3000)
    assert summary(gather(env)) == {"files-missing": "error"}


def test_a_package_from_another_python(env):
    files = {"accelerate/__init__.py": "from . import fast\n", "accelerate/fast.cpython-37m-x86_64-linux-gnu.so": ""}
    install(env, "accelerate", "1.0", files)
    assert summary(gather(env)) == {"built-for-another-python": "error"}


@pytest.mark.parametrize(
    ("name", "broken"),
    [
        ("peft.py", True),
        ("peft/__init__.py", True),
        ("tokenize.py", True),
        ("peft/adapter.json", False),
        ("utils.py", False),
        ("os.py", False),
        ("turtle.py", False),
    ],
)
def test_a_local_file_is_an_error_exactly_when_the_import_fails(env, tmp_path, name, broken):
    project = tmp_path / "project"
    (project / name).parent.mkdir(parents=True)
    (project / name).write_text("")
    assert imports(env, project) == (not broken)
    assert summary(gather(env, project)) == ({"local-file-shadows-library": "error"} if broken else {})


def test_each_file_that_shadows_a_module_of_one_package_has_its_own_finding(env, tmp_path):
    files = {"accelerate/__init__.py": "import accelerate_extra\n", "accelerate_extra.py": "x = 1\n"}
    install(env, "accelerate", "1.0", files)
    (tmp_path / "accelerate.py").touch()
    (tmp_path / "accelerate_extra.py").touch()
    assert [finding["title"] for finding in env.report(cwd=tmp_path)["findings"]] == [
        "accelerate.py is imported in place of accelerate",
        "accelerate_extra.py is imported in place of accelerate",
    ]


def test_the_working_directory_is_looked_at_by_default(env, tmp_path):
    (tmp_path / "peft.py").write_text("RANK = 8\n")
    answer = env.report(cwd=tmp_path)
    assert (answer["status"], answer["findings"][0]["title"]) == (1, "peft.py is imported in place of peft")
    assert env.report(cwd=tmp_path, PYTHONSAFEPATH=1)["status"] == (0 if sys.version_info >= (3, 11) else 1)


def test_a_checkout_of_the_library_is_a_copy_and_not_an_unrelated_file(env, tmp_path):
    shutil.copytree(env.site / "peft", tmp_path / "checkout/peft")
    assert summary(gather(env, tmp_path / "checkout")) == {"copy-hides-library": "warning"}


@pytest.mark.parametrize(("transformers", "expected"), [("4.57.6", []), ("5.0.0", ["error"])])
def test_a_data_folder_that_transformers_takes_for_the_library(env, tmp_path, transformers, expected):
    install(env, "transformers", transformers, {})
    (tmp_path / "datasets").mkdir()
    assert list(summary(gather(env, tmp_path)).values()) == expected
    install(env, "datasets", "4.0.0", {"datasets/__init__.py": "x = 1\n"})
    assert summary(gather(env, tmp_path)) == {}


def test_that_folder_stops_only_trainer(env, tmp_path):
    install(env, "transformers", "5.0.0", {})
    (tmp_path / "datasets").mkdir()
    assert "error" not in summary(replace(gather(env, tmp_path), not_imported=(TRAINER,))).values()


def test_of_two_records_the_files_say_which_is_in_use(env):
    install(env, "peft", "0.10.0", PEFT | {"peft/config.py": "RANK = 8\n"})
    environment = gather(env)
    assert (environment.packages["peft"], summary(environment)) == ("0.10.0", {"installed-twice": "warning"})
    effect = Finding(
        id="x", severity="error", certainty="known", title="", explanation="", fixes=(Fix("", ("peft>=0.12",)),)
    )
    (found,) = findings(environment, [effect])
    assert (found.severity, found.fixes[0].install) == ("error", ("peft==0.15.0",))


def test_a_stale_record_is_an_error_exactly_when_transformers_is_told_its_version(env):
    install(env, "transformers", "4.50.0", {}, "tokenizers>=0.21")
    for version, text in (("0.15.0", "old"), ("0.21.0", "newer")):
        install(env, "tokenizers", version, {"tokenizers/__init__.py": text})
    code = "import importlib.metadata as m; print(m.version('tokenizers'))"
    reported = subprocess.check_output([env.python, "-c", code], text=True).strip()
    assert summary(gather(env)) == {"installed-twice": "error" if reported == "0.15.0" else "warning"}


def test_what_pip_sets_aside_is_no_second_copy(env):
    env.add("peft", "0.1.0").rename(env.site / "~eft-0.1.0.dist-info")
    environment = gather(env)
    assert (environment.packages["peft"], environment.damage) == ("0.15.0", ())


def test_another_release_copied_over_one(env):
    modules = [f"accelerate/{name}.py" for name in ["__init__", *"abcdefghi"]]
    install(env, "accelerate", "1.0", dict.fromkeys(modules, "x = 1\n"))
    for path in modules:
        (env.site / path).write_text("x = 22\n")
    assert summary(gather(env)) == {"files-overwritten": "warning"}


@pytest.mark.parametrize(
    ("name", "version", "expected"),
    [("peft", "0.10.0", {"copy-hides-library": "warning"}), ("peft", "0.15.0", {}), ("accelerate", "1.0", {})],
)
@pytest.mark.parametrize("variable", ["PYTHONPATH", "PYTHONUSERBASE"])
def test_a_copy_from_outside_matters_only_if_it_hides_another_release(
    env, tmp_path, monkeypatch, variable, name, version, expected
):
    outside = tmp_path / "outside" / env.site.relative_to(env.folder)
    own, env.site = env.site, outside
    outside.mkdir(parents=True)
    install(env, name, version, {f"{name}/__init__.py": ""})
    if variable == "PYTHONUSERBASE":  # a venv puts its own folder first, unlike conda and the system's Python
        (own / "user.pth").write_text("import site, sys; sys.path.insert(0, site.getusersitepackages())")
    monkeypatch.setenv(variable, str(outside if variable == "PYTHONPATH" else tmp_path / "outside"))
    assert summary(gather(env)) == expected


def test_a_stray_module_on_pythonpath(env, tmp_path, monkeypatch):
    (tmp_path / "peft.py").write_text("")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert [(finding.id, finding.severity) for finding in findings(gather(env, tmp_path))] == [
        ("local-file-shadows-library", "error")
    ]


def test_a_search_path_that_is_not_utf_8(env, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", os.fsdecode(b"/caf\xe9:"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", os.fsdecode(b"/caf\xe9"))
    assert gather(env).packages["peft"] == "0.15.0"


@pytest.mark.parametrize(
    ("file", "expected"),
    [("lib/site-packages/peft-0.9.0.dist-info/RECORD", {"installed-by-pip-and-conda": "info"}), ("share/peft", {})],
)
def test_pip_over_conda(env, file, expected):
    (env.folder / "conda-meta").mkdir()
    (env.folder / "conda-meta/peft-0.9.0-py_0.json").write_text(json.dumps({"files": [file]}))
    assert summary(gather(env)) == expected


def test_pip_over_a_mere_dependency_from_conda(env):
    install(env, "fsspec", "2024.6.1", {"fsspec/__init__.py": "x = 1\n"})
    install(env, "datasets", "3.0.0", {}, "fsspec")
    (env.folder / "conda-meta").mkdir()
    files = ["lib/site-packages/fsspec-2025.7.0.dist-info/RECORD"]
    (env.folder / "conda-meta/fsspec-2025.7.0-py_0.json").write_text(json.dumps({"files": files}))
    assert summary(gather(env)) == {}


@pytest.mark.parametrize(("shipped", "expected"), [(True, {"files-missing": "warning"}), (False, {})])
def test_conda_can_lose_only_what_it_shipped(env, shipped, expected):
    (env.site / "peft/rare.py").unlink()
    files = [f"lib/site-packages/{path}" for path in PEFT if shipped or path != "peft/rare.py"]
    (env.folder / "conda-meta").mkdir()
    (env.folder / "conda-meta/peft-0.15.0-py_0.json").write_text(json.dumps({"files": files}))
    assert summary(gather(env)) == expected


def test_an_editable_install_whose_checkout_is_gone(env, tmp_path):
    (source := tmp_path / "src").mkdir()
    info = install(env, "accelerate", "1.0", {"accelerate.pth": str(source)})
    (info / "direct_url.json").write_text(json.dumps({"url": source.as_uri(), "dir_info": {"editable": True}}))
    assert summary(gather(env)) == {}
    source.rmdir()
    assert summary(gather(env)) == {"files-missing": "error"}


@given(st.lists(st.sampled_from([b"a.py,", b"a.so", b",", b"\n", b'"', b"\0", b"\xff", b"9" * 3000, b"/", b"../"])))
def test_a_corrupt_record_names_only_files_below_site_packages(tmp_path_factory, pieces):
    folder = tmp_path_factory.getbasetemp()
    (folder / "RECORD").write_bytes(b"".join(pieces))
    assert not [path for path in recorded_code(str(folder)) if path.startswith("/") or ".." in path.split("/")]


@pytest.mark.parametrize("versions", [None, JULY_2023, JULY_2024])
def test_real_stacks_are_whole(versions):
    environment = gather(stack(*pins(*versions.split())) if versions else sys.executable)
    assert (environment.damage, environment.binary_faults) == ((), ())


def test_a_real_accelerate_that_is_half_removed(tmp_path):
    python = stack(*pins(*JULY_2024.split()))
    for folder in python.parent.parent.glob("lib/*/site-packages/accelerate*"):
        shutil.copytree(folder, tmp_path / folder.name, ignore=shutil.ignore_patterns("utils", "__pycache__"))
    answer = report("--python", python, "--no-probes", PYTHONPATH=tmp_path)
    assert problems(answer)["files-missing"] == "error"
    assert "name-missing" not in problems(answer)
    assert answer["findings"][0]["title"] == "accelerate 0.31.0 has lost some of its files"
