"""Fixes that change environment variables keep what the job needs in them."""

import subprocess

import pytest
from msgspec.structs import replace

from envdoctor.advice.adviser import Adviser
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.model.job import Job
from envdoctor.model.probe import Experiment, ProbeResult
from envdoctor.model.rule import RuleFix
from tests.support.advice import PYPI, RULES, from_rule, make_safe, safe_commands
from tests.support.cli import finding, report, run
from tests.support.installs import install

CUDNN_LOG = "RuntimeError: cuDNN version incompatibility: PyTorch was compiled against (9, 1, 0)"


def test_a_paste_gets_no_command_that_could_remove_the_driver(tmp_path):
    (tmp_path / "paste").write_text("torch==2.5.1\n")
    arguments = ["explain", "-", "--from", tmp_path / "paste"]
    assert finding(report(*arguments, stdin=CUDNN_LOG), "cudnn-shadowed")["fixes"][0]["env"] == {}
    assert "unset" not in run(*arguments, stdin=CUDNN_LOG).stdout.lower()


def test_the_driver_is_still_found_after_the_fix(venv, nvml_folder, tmp_path):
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

    def fixed_variables():
        return finding(venv.report(PYTHONPATH=other), "copy-hides-library")["fixes"][0]["env"]

    assert fixed_variables() == {"PYTHONPATH": None}
    (other / "my_data.py").touch()
    assert fixed_variables() == {}


@pytest.mark.parametrize(
    ("name", "value", "before", "after"),
    [
        ("PYTORCH_CUDA_ALLOC_CONF", "a:True", "b:1", "b:1,a:True"),
        ("PYTORCH_CUDA_ALLOC_CONF", "a:True", None, "a:True"),
        ("LD_PRELOAD", "/my $lib.so", "libc.so.6", "/my $lib.so:libc.so.6"),
        ("PYTHONPATH", "/site", None, "/site"),
    ],
)
def test_a_list_is_added_to(name, value, before, after):
    (line,) = safe_commands(from_rule(RuleFix("", env={name: value}), Environment()).fixes[0], Environment())
    shell = ["/bin/sh", "-c", f'{line}; printf %s "${name}"']
    assert subprocess.run(shell, env={name: before} if before else {}, capture_output=True, text=True).stdout == after


def test_a_known_option_is_replaced_and_the_others_stay():
    name = "PYTORCH_CUDA_ALLOC_CONF"
    environment = replace(PYPI, variables={name: "expandable_segments:True,max_split_size_mb:64"})
    (fix,) = from_rule(RuleFix("", env={name: "expandable_segments:False"}), environment).fixes
    assert fix.env == {name: "max_split_size_mb:64,expandable_segments:False"}


def test_a_bug_report_has_the_same_safe_commands(tmp_path):
    (tmp_path / "paste").write_text("torch==2.5.1\n")
    (tmp_path / "log").write_text(CUDNN_LOG)
    text = run("report", "--from", tmp_path / "paste", "--log", tmp_path / "log").stdout
    assert "pip install torch==2.5.1 --force-reinstall $(" in text
    assert "unset" not in text.lower()


def test_a_change_that_made_a_probe_pass_is_kept_whatever_its_summary():
    unset = {"LD_LIBRARY_PATH": None}
    probe = ProbeResult(name="device", status="failed", experiment=Experiment(cures=(Fix("As tried", env=unset),)))
    fix = Fix("In other words", env=unset)
    assert Adviser(PYPI, Job(), RULES, probes=[probe]).safe_fixes([fix]) == (fix,)
    assert make_safe(fix, PYPI).env == {}
