"""--all-nodes: real processes that meet on loopback, with gloo between them, by hand, torchrun and Slurm."""

import io
import json
import os
import re
import socket
import subprocess
import sys

import msgspec
import pytest
from envdoctor.probes.support.nccl import nccl_network
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from envdoctor import EnvdoctorError, Report
from envdoctor.multinode.coordinator import Node
from envdoctor.multinode.layout import expand, read_roster
from envdoctor.multinode.protocol import Checked
from envdoctor.multinode.render import nodes_markdown, write_nodes
from envdoctor.multinode.report import nodes_report
from envdoctor.pipeline.request import Request
from tests.support.cli import COMMAND, DATA, finding, problems, refusal, wait_until
from tests.support.slurm import quoted
from tests.support.stacks import JULY_2023, JULY_2024, pins, site_packages, stack, torch_environment

ALL_NODES = [*COMMAND, "prologue", "--all-nodes"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


@pytest.fixture(autouse=True)
def _meet_on_loopback(monkeypatch):
    monkeypatch.setenv("ENVDOCTOR_MEETING", f"127.0.0.1:{free_port()}")


@pytest.fixture(scope="module")
def torch_only(tmp_path_factory):
    return torch_environment(tmp_path_factory.mktemp("torch-only"))


def as_tasks(pythons, *options, form="json"):
    """Starts a task for each interpreter, with the variables that srun gives. None is a node that is down."""
    nodes = f"gpu[01-{len(pythons):02}]"
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_LOCALID": "0", "SLURM_JOB_NODELIST": nodes}
    tasks = [
        subprocess.Popen(
            [*ALL_NODES, "--python", python, "--format", form, *options],
            env=os.environ | step | {"SLURM_STEP_NODELIST": nodes, "SLURMD_NODENAME": name},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for name, python in zip(expand(nodes), pythons, strict=True)
        if python
    ]
    outputs, errors = zip(*(task.communicate() for task in tasks), strict=True)
    assert not any(errors), errors
    (status,), (output,) = {task.returncode for task in tasks}, filter(None, outputs)
    return json.loads(output) | {"status": status} if form == "json" else output


def faulty(folder, code):
    """An interpreter that runs this code as its rank is about to join the others."""
    python = torch_environment(folder)
    hook = f"""\
import sys
class Fault:
    def find_spec(self, name, path=None, target=None):
        if name == "envdoctor_probes.all_reduce":
            import ctypes, os, signal, time, torch, torch.distributed as dist
            {code}
sys.meta_path.insert(0, Fault())
"""
    (site_packages(folder) / "sitecustomize.py").write_text(hook)
    return python


def test_working_nodes_reduce_and_train_together_without_the_broken_one(torch_only, venv):
    answer = as_tasks([venv.python, torch_only, torch_only], "--probe", "device")
    assert [(group["nodes"], group["report"]["verdict"]) for group in answer["groups"]] == [
        (["gpu02", "gpu03"], "ready"),
        (["gpu01"], "broken"),
    ]
    (together,) = answer["together"]
    assert (together["nodes"], together["probe"]["status"]) == (["gpu02", "gpu03"], "passed")
    assert float(re.match(r"gloo over TCP, (\S+) GB/s; 2 nodes took a DDP step", together["probe"]["detail"])[1]) > 0
    assert (answer["status"], {tuple(each["nodes"]) for each in answer["findings"]}) == (1, {("gpu01",)})


@pytest.mark.parametrize("down", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_silent_node_is_named_even_if_it_is_the_one_that_gathers(venv, down):
    venv.add_torch("2.5.1").report()  # fills the cache, since a node has little time for its own check
    answer = as_tasks([None if each == down else venv.python for each in range(3)], "--no-probes", "--timeout", "6")
    assert (answer["status"], answer["silent"], answer["findings"][0]["id"]) == (1, [f"gpu0{down + 1}"], "node-silent")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "name", "seen"),
    [
        ("dist.all_reduce = lambda *_: ctypes.string_at(0)", None, "SIGSEGV"),
        ("torch.optim.SGD.step = lambda self: self.param_groups[0]['params'][0].data.add_(1)", None, "weights differ"),
        ("dist.all_reduce = lambda t, real=dist.all_reduce: (real(t), t[5:6].zero_())", None, "where the sum is 3"),
        ("time.sleep(600)", "all-reduce-unfinished", "gpu02 did not get as far"),
        ("os.kill(os.getppid(), signal.SIGKILL)", "node-silent", "gpu01 stopped answering during the all-reduce"),
    ],
)
def test_the_node_that_spoils_the_all_reduce_is_named(torch_only, tmp_path, code, name, seen):
    odd = faulty(tmp_path / "odd", code)
    pythons = [odd, torch_only] if "gpu01" in seen else [torch_only, odd]
    answer = as_tasks(pythons, "--probe", "device", "--timeout", "60")
    (found,) = [each for each in answer["findings"] if each["severity"] != "info"]
    assert (found["nodes"], seen in json.dumps(found)) == ([f"gpu0{pythons.index(odd) + 1}"], True)
    assert name in (None, found["id"])


@pytest.mark.slow
def test_under_torchrun_with_two_processes_a_node(torch_only):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc_per_node=2"]
    launch += ["--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    check = ["-m", *ALL_NODES[2:], "--python", str(torch_only), "--probe", "device"]
    agents = [
        subprocess.Popen([*launch, f"--node_rank={rank}", *check], stdout=subprocess.PIPE, text=True) for rank in (0, 1)
    ]
    outputs = [agent.communicate()[0] for agent in agents]
    assert ([agent.returncode for agent in agents], outputs[1]) == ([0, 0], "")
    assert outputs[0].endswith("ready: 2 nodes checked, alone and together; your code and data were not run.\n")


@pytest.mark.slow
def test_on_slurm_two_nodes_with_different_stacks_are_told_apart(slurm, tmp_path):
    for node, versions in (("node1", JULY_2024), ("node2", JULY_2023)):
        (tmp_path / node).symlink_to(stack(*pins(*versions.split())).parent.parent)
    python = tmp_path / "python"  # as one path may hold another environment on each node
    python.write_text(f'#!/bin/sh\nexec {tmp_path}/$SLURMD_NODENAME/bin/python "$@"\n')
    python.chmod(0o755)
    check = quoted(*ALL_NODES, "--python", python, "--probe", "backward", "--fail-on", "warning", "--no-cache")
    done = slurm.batch(check, "--nodes=2")
    assert done.returncode == 1, done.stdout
    assert "node1: transformers 4.42.4, node2: 4.31.0" in done.stdout
    assert re.search(r"passed +all-reduce on all 2 nodes: gloo over TCP", done.stdout)
    assert (done.stdout.count("[nodes-differ"), slurm.drained()) == (1, {})


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "srun --ntasks-per-node=2"])
def test_on_slurm_like_nodes_find_each_other_and_are_ready(slurm, torch_only, monkeypatch, prefix):
    monkeypatch.delenv("ENVDOCTOR_MEETING")
    check = quoted(*ALL_NODES, "--python", torch_only, "--probe", "device", "--format", "json")
    done = slurm.batch(f"{prefix} {check}", "--nodes=2", "--ntasks-per-node=2")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["verdict"], answer["groups"][0]["nodes"]) == (0, "ready", ["node1", "node2"])


@pytest.mark.slow
def test_on_slurm_a_stuck_node_is_named_and_its_step_ended(slurm, torch_only):
    slurm.hook("TaskProlog", 'if [ "$SLURMD_NODENAME" = node2 ]; then sleep 600; fi')
    done = slurm.batch(quoted(*ALL_NODES, "--python", torch_only, "--no-probes", "--timeout", "15"), "--nodes=2")
    assert (done.returncode, "node2 never answered" in done.stdout) == (1, True), done.stdout


@pytest.mark.slow
def test_on_slurm_run_passes_a_warning_signal_on_once(slurm, tmp_path):
    (tmp_path / "freeze.txt").write_text("torch==2.5.1\n")
    job = "trap 'echo saving; done=1' USR1; echo up; until [ $done ]; do sleep 0.1; done; sleep 1; exit 3"
    command = quoted(*COMMAND, "run", "--from", tmp_path / "freeze.txt", "--", "sh", "-c", job)
    for script, scope in ((f"exec {command}", ["--batch"]), (f"srun {command}", [])):
        number = slurm.submit(script)
        wait_until(lambda number=number: "up\n" in slurm.output(number))
        slurm.command("scancel", "--signal=USR1", *scope, number)
        wait_until(lambda number=number: slurm.job(number)["JobState"] == "FAILED")
        assert (slurm.job(number)["ExitCode"], slurm.output(number).count("saving\n")) == ("3:0", 1)


def test_the_odd_one_of_64_is_named():
    usual = msgspec.json.decode((DATA / "report-schema-1.json").read_bytes(), type=Report)
    usual = replace(usual, verdict="ready", findings=(), probes=(), unchecked=())
    nodes = [Node(name) for name in expand("node[01-64]")]
    for node in nodes:
        driver = "535.104.05" if node.name == "node07" else "550.54.15"
        node.checked = Checked(replace(usual, environment=replace(usual.environment, driver=driver)))
    nodes[8].checked = Checked(problem="ZeroDivisionError", our_fault=True)
    report = nodes_report(nodes, Request(timeout=60))
    write_nodes(report, text := io.StringIO())
    for shown in (text.getvalue(), nodes_markdown(report)):
        assert "node07: driver 535.104.05, the other 62: 550.54.15" in shown
        assert "1 warning; look at node07." in shown
        assert "node09 not checked, after a fault in envdoctor itself" in shown
    assert ([len(group.nodes) for group in report.groups], report.exit_status()) == ([62, 1], 0)


def test_an_interpreter_that_one_node_lacks_is_that_nodes_error(venv):
    answer = as_tasks([venv.add_torch("2.5.1").python, "/absent/python"], "--no-probes")
    assert (problems(answer), finding(answer, "node-unusable")["nodes"]) == ({"node-unusable": "error"}, ["gpu02"])


def test_outside_a_job_it_says_how_to_start_it():
    assert "in a Slurm job, or by torchrun" in refusal("prologue", "--all-nodes")


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_JOB_NODELIST": "a[1-"},
        {"SLURM_JOB_NODELIST": "a[1-999999999][1-999999999]"},
        {"SLURM_JOB_NODELIST": "a", "ENVDOCTOR_MEETING": "a:99999"},
        {"TORCHELASTIC_RUN_ID": "x", "LOCAL_RANK": "0"},
        {"TORCHELASTIC_RUN_ID": "x", "LOCAL_RANK": "first"},
    ],
)
def test_bad_variables_are_refused(variables):
    with pytest.raises(EnvdoctorError):
        read_roster(variables)


def test_a_list_of_nodes():
    assert expand("g[08-10,3],login,r[1-2]n[1,4]") == [
        "g08",
        "g09",
        "g10",
        "g3",
        "login",
        "r1n1",
        "r1n4",
        "r2n1",
        "r2n4",
    ]


@given(st.text("ab019[],-", max_size=12))
def test_any_list_of_nodes_gives_plain_names_or_an_error(text):
    try:
        names = expand(text)
    except EnvdoctorError:
        return
    assert names and all(re.fullmatch(r"[\w-]+", name) for name in names)


@pytest.mark.parametrize(
    ("log", "network"),
    [
        ("NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0/GDRDMA\n", "IB with GPUDirect RDMA"),
        ("NCCL INFO Channel 01 : 1[4000] -> 0[4000] [receive] via NET/Socket/0\n", "Socket"),
        ("NCCL INFO Using network AWS Libfabric\n", "AWS Libfabric"),
        ("", "a network that it did not name"),
    ],
)
def test_nccls_network_is_read_from_its_log(log, network):
    assert nccl_network(log) == network
