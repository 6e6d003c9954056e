import importlib.metadata
import json
import os
import subprocess
import sys

import pytest

import envdoctor
from envdoctor.installed.interpreter import find as interpreter
from envdoctor.redaction.redactor import redacted
from tests.support.cli import finding, problems, refusal, report, run, settings


def test_the_facts_of_a_real_stack():
    found = report("--no-probes")["environment"]
    assert (found["interpreter"], found["python"]) == (redacted(sys.executable), sys.version.split()[0])
    assert found["glibc"] == os.confstr("CS_GNU_LIBC_VERSION").split()[1]
    assert found["packages"]["huggingface-hub"] == importlib.metadata.version("huggingface_hub")
    assert found["origins"]["envdoctor"]["kind"] == "editable"
    assert found["unmet_requirements"] == []


def test_a_check_imports_no_inspected_library():
    code = "import sys, envdoctor; envdoctor.check(no_probes=True); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "envdoctor.pipeline.live" in modules
    assert modules.isdisjoint({"torch", "transformers", "peft", "accelerate", "bitsandbytes", "pynvml"})


@pytest.mark.parametrize("name", ["folder", "python"])
def test_the_interpreter_is_named_without_following_links(venv, name):
    answer = report("--python", getattr(venv, name))
    assert answer["environment"]["interpreter"] == redacted(str(venv.python))
    assert (answer["status"], answer["probes"]) == (1, [])
    assert redacted(str(venv.python)) in finding(answer, "torch-missing")["title"]
    assert "--python" in finding(answer, "torch-missing")["explanation"]


@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", "CONDA_PREFIX", "PATH"])
def test_without_a_torch_of_its_own_it_inspects_the_active_environment(venv, monkeypatch, variable):
    monkeypatch.setenv(variable, str(venv.folder / "bin" if variable == "PATH" else venv.folder))
    assert interpreter.find_interpreter(None) == sys.executable
    monkeypatch.setattr(sys, "path", [])
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    assert interpreter.find_interpreter(None).startswith(str(venv.python))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo hello; echo nope >&2", "did not run as a Python interpreter: nope"),
        ("sleep 600", "did not answer in time"),
    ],
)
def test_a_target_that_is_no_python(tmp_path, script, message):
    (tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "python").chmod(0o755)
    assert message in refusal("--python", tmp_path / "python", "--timeout", "3")


def test_a_target_that_is_missing(tmp_path):
    assert "does not exist" in refusal("--python", tmp_path / "gone")


def test_start_up_noise_and_a_local_json_module_do_no_harm(venv, tmp_path, monkeypatch):
    venv.add_torch("2.3.1+cpu")
    (venv.site / "noise.pth").write_text("import sys; sys.stdout.write('Welcome to the cluster')")
    (tmp_path / "json.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    assert envdoctor.check(python=venv.python, no_probes=True).verdict == "ready"


def test_origins(venv):
    git = {"url": "https://me:hunter2@example.org/peft.git", "vcs_info": {"vcs": "git", "commit_id": "1a2b3c4d5e"}}
    local = json.dumps({"url": "file:///src/x", "dir_info": {"editable": True}})
    venv.add("peft", "0.5.0.dev0", direct_url_json=json.dumps(git))
    venv.add("trl", "0.9.0", direct_url_json=local)
    venv.add("torch", "2.3.1", direct_url_json=local)
    venv.add("numpy", "1.26.4", direct_url_json="{")
    (venv.folder / "conda-meta").mkdir()
    (venv.folder / "conda-meta" / "pytorch-2.3.1-cpu_py311_0.json").write_text("{}")
    assert venv.report()["environment"]["origins"] == {
        "peft": {"kind": "git", "url": "https://example.org/peft.git", "commit": "1a2b3c4d5e"},
        "trl": {"kind": "editable", "url": "file:///src/x"},
        "torch": {"kind": "conda"},
    }


def test_damaged_metadata_costs_only_that_package(venv):
    venv.add("Good_One", "1.0", "not a (requirement")
    (venv.add("garbled", "1.0") / "METADATA").write_bytes(b"\xff\xfe\x00")
    (venv.add("emptied", "1.0") / "METADATA").unlink()
    (venv.site / "old.egg-info").write_text("Name: old\nVersion: 2004d\n")
    assert venv.report()["environment"]["packages"] == {"good-one": "1.0", "old": "2004d"}


@pytest.mark.parametrize(
    ("version", "files", "build"),
    [
        ("2.3.1+cpu", {}, ["cpu", None, None]),
        (
            "2.7.1+cu128",
            {"cuda": "12.8", "architectures": "sm_90a sm_120 compute_120"},
            ["cuda", "12.8", ["sm_90a", "sm_120", "compute_120"]],
        ),
        ("2.7.1+cu128", {"cuda": "12.8"}, ["cuda", "12.8", None]),
        ("2.5.1+rocm6.2", {"hip": "6.2.41133-dd7f95766"}, ["rocm", "6.2", None]),
        ("2.8.0+xpu", {"xpu": "20250101"}, ["xpu", None, None]),
    ],
)
def test_torchs_build_is_read_from_its_files(venv, compiler, version, files, build):
    found = venv.add_torch(version, **files).report()["environment"]
    assert (found["packages"]["torch"], list(found["torch_build"].values())) == (version, build)


def test_a_truncated_torch_library_leaves_the_architectures_unknown(venv, compiler):
    library = venv.add_torch("2.7.1+cu128", "sm_90", cuda="12.8").site / "torch" / "lib" / "libtorch_python.so"
    library.write_bytes(library.read_bytes()[:3000])
    assert venv.report()["environment"]["torch_build"]["architectures"] is None


def test_the_toolkit_in_cuda_home(venv, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "nvcc").write_text("#!/bin/sh\necho 'Cuda compilation tools, release 11.8, V11.8.89'")
    (tmp_path / "bin" / "nvcc").chmod(0o755)
    found = venv.report(CUDA_HOME=tmp_path)["environment"]
    assert (found["nvcc"], found["cuda_home"]) == ("11.8", redacted(str(tmp_path)))


class TestDeclaredRequirements:
    def test_one_warning_for_each_package_that_is_wanted_otherwise(self, venv):
        venv.add_torch("2.3.1+cpu").add("tokenizers", "0.21.0")
        venv.add("transformers", "4.42.4", "tokenizers<0.20,>=0.19")
        venv.add("trl", "0.9.0", "Tokenizers<0.21")
        answer = venv.report()
        assert (answer["status"], problems(answer)) == (0, {"unmet-requirement": "warning"})
        assert finding(answer, "unmet-requirement")["fixes"][0]["install"] == ["tokenizers<0.20,<0.21,>=0.19"]

    def test_markers_extras_and_vendor_builds_raise_no_alarm(self, venv):
        venv.add_torch("2.6.0a0+nv25.1")
        venv.add("peft", "0.15.0", "torch>=2.6", "colorama; sys_platform == 'win32'", "black; extra == 'quality'")
        assert problems(venv.report()) == {}

    def test_an_extra_counts_once_it_is_asked_for(self, venv):
        venv.add_torch("2.3.1+cpu").add("datasets", "3.0.0", "fsspec[http]")
        venv.add("fsspec", "2024.6.1", "aiohttp; extra == 'http'", "s3fs; extra == 's3'")
        assert finding(venv.report(), "unmet-requirement")["title"] == "fsspec requires aiohttp"

    def test_packages_outside_the_stack_are_only_a_note(self, venv):
        venv.add_torch("2.3.1+cpu").add("awscli", "1.0", "docutils<0.17")
        answer = venv.report()
        assert (answer["verdict"], finding(answer, "unmet-requirement-elsewhere")["severity"]) == ("ready", "info")

    def test_a_rule_that_cures_the_same_package_absorbs_it(self, venv):
        venv.add_torch("2.3.1+cpu").add("peft", "0.11.1")
        venv.add("accelerate", "1.0.1", "peft>=0.13")
        job = settings(peft="lora", precision="fp16", weights_dtype="fp16")
        assert problems(venv.report(*job)) == {"fp16-adapter-gradients": "error"}
        assert finding(venv.report(*job), "fp16-adapter-gradients")["also"] == ["unmet-requirement"]
        assert run("--python", venv.python, "--no-probes", *job, "--ignore", "unmet-requirement").returncode == 0
