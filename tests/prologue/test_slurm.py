"""The manual's Prolog and TaskProlog on a real Slurm with two nodes."""

import textwrap

import pytest

from tests.support.cli import COMMAND, Venv, only, processes_with, wait_until
from tests.support.hooks import fault_in_envdoctor, script
from tests.support.slurm import NODES, quoted
from tests.support.stacks import JULY_2024, pins, stack

pytestmark = pytest.mark.slow

T4, LOST, HUNG = "Tesla T4,7,5,15360", "GPU,0,0,0,15", "GPU,0,0,0,-1"
BOTH = ("--nodes=2", "--gres=gpu:2")
JOB = "srun sh -c 'echo trained on $SLURMD_NODENAME'"


@pytest.fixture
def prolog(slurm, nvml_folder, tmp_path):
    """Installs the manual's Prolog, with healthy GPUs on node1 and the given variables on node2. Returns its log."""

    def install(*options, command=COMMAND, **on_node2):
        log = tmp_path / "envdoctor.log"
        log.touch()
        machine = f"""
            export LD_LIBRARY_PATH={nvml_folder} NVML_DRIVER=550.54.15 NVML_CUDA=12040 NVML_INIT=0
            export NVML_GPUS='{T4};{T4}' MARKER={tmp_path}
            [ $SLURMD_NODENAME = node1 ] || export NODE=2 {quoted(*(f"{k}={v}" for k, v in on_node2.items()))}
        """
        example = script("Slurm Prolog", *options, command=command).replace("/var/log/envdoctor.log", str(log))
        slurm.hook("Prolog", textwrap.dedent(machine) + example)
        return log

    return install


def trained(done):
    return [node for node in NODES if f"trained on {node}" in done.stdout]


def test_a_healthy_job_runs(slurm, prolog):
    log = prolog("--timeout", "25")
    python = stack(*pins(*JULY_2024.split()))
    slurm.hook("TaskProlog", script("Slurm TaskProlog", "--python", python, *only("backward")))
    done = slurm.batch(f'echo "head=$(srun --nodes=1 --ntasks=1 echo node)"; {JOB}', *BOTH)
    assert (done.returncode, trained(done), slurm.drained()) == (0, list(NODES), {})
    assert log.read_text() == ""
    first, second, *_ = done.stdout.splitlines()
    assert first.startswith("envdoctor: node1: ready: ")
    assert "passed on the CPU" in first
    assert second == "head=node"


def test_a_broken_stack_stops_the_job_and_drains_nothing(slurm, prolog, venv):
    prolog("--timeout", "25")
    venv.add_torch("2.6.0+cpu")  # which cannot be imported
    slurm.hook("TaskProlog", script("Slurm TaskProlog", "--python", venv.python))
    done = slurm.batch(JOB, *BOTH)
    assert (done.returncode, trained(done), slurm.drained()) == (1, [], {})
    assert done.stdout.startswith("envdoctor: node1: the job is stopped: ")
    assert "torch was imported" in done.stdout


def test_a_task_prolog_tells_two_nodes_stacks_apart(slurm, tmp_path):
    Venv(tmp_path / "node1").add_torch("2.6.0+cpu").add("peft", "0.15.2")
    Venv(tmp_path / "node2").add_torch("2.6.0+cpu")
    options = ("--no-probes", "--set", "peft=lora", "--python", "NODE")
    slurm.hook("TaskProlog", script("Slurm TaskProlog", *options).replace("NODE", f"{tmp_path}/$SLURMD_NODENAME"))
    done = slurm.batch(JOB, *BOTH)
    assert (done.returncode, trained(done)) == (1, ["node1"])
    assert "envdoctor: node2: the job is stopped: The job needs peft" in done.stdout


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ({"NVML_GPUS": f"{T4};{LOST}"}, "gpu-lost"),
        ({"NVML_GPUS": T4}, "gpu-missing"),
        ({"NVML_HEALTH": "1:ecc=3"}, "gpu-memory-fault"),
    ],
)
def test_a_faulty_gpu_drains_its_node_only(slurm, prolog, fault, finding):
    log = prolog("--timeout", "25", **fault)
    job = slurm.submit(JOB, *BOTH)
    wait_until(lambda: slurm.drained() and slurm.job(job)["JobState"] == "PENDING")
    assert list(slurm.drained()) == ["node2"]
    (line,) = log.read_text().splitlines()
    assert line.endswith(f"[{finding}]")
    assert line.removeprefix(f"job {job}: ") in slurm.log("node2")
    assert trained(slurm.batch(JOB, "--gres=gpu:2")) == ["node1"]


def test_without_drain_a_faulty_gpu_is_only_reported(slurm, nvml_folder, tmp_path):
    variables = f"LD_LIBRARY_PATH={nvml_folder} NVML_DRIVER=550 NVML_CUDA=12040 NVML_INIT=0 NVML_GPUS={LOST}"
    slurm.hook("Prolog", f"{variables} exec {quoted(*COMMAND)} prologue --timeout 25 >> {tmp_path}/log")
    done = slurm.batch(JOB, "--nodes=2")
    assert (trained(done), slurm.drained()) == (list(NODES), {})
    assert (tmp_path / "log").read_text().count("[gpu-lost]") == 2


def test_a_hung_driver_neither_stalls_nor_drains(slurm, prolog, tmp_path):
    log = prolog(NVML_GPUS=f"{T4};{HUNG}")  # with the default deadline; Slurm's own would drain
    done = slurm.batch(JOB, *BOTH)
    assert (done.returncode, trained(done), slurm.drained()) == (0, list(NODES), {})
    assert "[nvml-hung]" in log.read_text() or "no answer within 8 s" in log.read_text()
    assert processes_with(f"MARKER={tmp_path}") == []


@pytest.mark.parametrize("code", ["raise RuntimeError", "ctypes.string_at(0)", "time.sleep(1000)"])
def test_a_fault_in_envdoctor_neither_stalls_nor_drains(slurm, tmp_path, code):
    bare = f"PYTHONPATH={fault_in_envdoctor(tmp_path, code)} exec {quoted(*COMMAND)} prologue --timeout 4"
    slurm.hook("Prolog", f"{bare} --drain")
    slurm.hook("TaskProlog", bare)
    done = slurm.batch(JOB, *BOTH)
    assert (done.returncode, trained(done), slurm.drained()) == (0, list(NODES), {})
    assert done.stdout.count("envdoctor: not checked: ") == 3


def test_an_envdoctor_that_cannot_start_stops_nothing(slurm, prolog):
    command = [COMMAND[0], "-m", "not_installed"]
    log = prolog(command=command)
    slurm.hook("TaskProlog", script("Slurm TaskProlog", command=command))
    assert (trained(slurm.batch(JOB, *BOTH)), slurm.drained()) == (list(NODES), {})
    assert "No module named" in log.read_text()


def test_a_job_script_is_not_taken_for_the_task_prolog_that_ran_before_it(slurm, venv):
    command = quoted(*COMMAND, "prologue", "--python", venv.add_torch("2.6.0+cpu").python, "--no-probes")
    done = slurm.batch(f"echo $SLURM_SCRIPT_CONTEXT; {command}")
    assert done.stdout.startswith("prolog_task\nPython ")


def test_an_srun_prolog_stops_its_step_for_a_finding_only(slurm, venv, tmp_path):
    def step(*options):
        hook = tmp_path / "srun-prolog"
        hook.write_text(f"#!/bin/sh\nexec {quoted(*COMMAND, 'prologue', '--python', venv.python, *options)}\n")
        hook.chmod(0o755)
        return slurm.command("srun", f"--prolog={hook}", "echo", "trained")

    stopped, mistyped = step(), step("--no-probs")
    assert "srun prolog failed" in stopped.stderr  # though Slurm 22.05's srun may still exit 0
    assert "the job is stopped: torch is not installed" in stopped.stdout
    assert (mistyped.returncode, mistyped.stdout) == (0, "trained\n")
