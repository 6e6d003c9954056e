"""The fixes of a live environment's variables and packages, as the command line gives them."""

from tests.support.cli import finding, report, run
from tests.support.installs import install

CUDNN_LOG = "RuntimeError: cuDNN version incompatibility: PyTorch was compiled against (9, 1, 0)"


def test_a_paste_gets_no_command_that_could_remove_the_driver(tmp_path):
    (tmp_path / "paste").write_text("torch==2.5.1\n")
    arguments = ["explain", "-", "--from", tmp_path / "paste"]
    assert finding(report(*arguments, stdin=CUDNN_LOG), "cudnn-shadowed")["fixes"][0]["env"] == {}
    assert "unset" not in run(*arguments, stdin=CUDNN_LOG).stdout.lower()


def test_the_driver_is_still_found_after_the_cure(venv, nvml_folder, tmp_path):
    venv.add_torch("2.5.1+cu124", cuda="12.4")
    for folder in (venv.site / "nvidia" / "cudnn" / "lib", tmp_path / "cuda"):
        folder.mkdir(parents=True)
        (folder / "libcudnn.so.9").touch()
    path = f"{tmp_path / 'cuda'}:{nvml_folder}"
    text = run("explain", "-", "--python", venv.python, stdin=CUDNN_LOG, LD_LIBRARY_PATH=path).stdout
    assert f" export LD_LIBRARY_PATH={nvml_folder}\n" in text


def test_the_first_gpu_is_the_first_that_the_job_was_given(venv):
    log = "RuntimeError: Expected all tensors to be on the same device, but found at least two devices, "
    log += "cuda:0 and cuda:1!"
    answer = report("explain", "-", "--python", venv.python, stdin=log, CUDA_VISIBLE_DEVICES="2,3")
    values = [fix["env"] for fix in finding(answer, "tensors-on-two-gpus")["fixes"] if fix["env"]]
    assert values == [{"CUDA_VISIBLE_DEVICES": "2"}]


def test_a_folder_stays_on_pythonpath_if_it_has_more_than_the_copy(venv, tmp_path):
    venv.add_torch("2.13.0+cpu")
    install(venv, "peft", "0.18.0", {"peft/__init__.py": ""})
    other = tmp_path / "other"
    (other / "peft").mkdir(parents=True)
    (other / "peft" / "__init__.py").touch()
    (other / "peft-0.5.0.dist-info").mkdir()
    (other / "peft-0.5.0.dist-info" / "METADATA").write_text("Name: peft\nVersion: 0.5.0\n")

    def cure():
        return finding(venv.report(PYTHONPATH=other), "copy-hides-library")["fixes"][0]["env"]

    assert cure() == {"PYTHONPATH": None}
    (other / "my_data.py").touch()
    assert cure() == {}


def test_what_an_installed_package_requires_is_not_removed(venv):
    venv.add_torch("2.13.0+cpu")
    venv.add("apex", "0.9.10")
    venv.add("megatron-core", "0.9", "apex")
    log = "ImportError: cannot import name 'UnencryptedCookieSessionFactoryConfig' from 'pyramid.session'"
    (fix, *_) = finding(report("explain", "-", "--python", venv.python, stdin=log), "apex-from-pypi")["fixes"]
    assert fix["summary"].endswith("megatron-core may stop working without apex")
    assert fix["manual"]


def test_a_bug_report_has_the_same_safe_commands(tmp_path):
    (tmp_path / "paste").write_text("torch==2.5.1\n")
    (tmp_path / "log").write_text(CUDNN_LOG)
    text = run("report", "--from", tmp_path / "paste", "--log", tmp_path / "log").stdout
    assert "pip install torch==2.5.1 --force-reinstall $(" in text
    assert "unset" not in text.lower()
