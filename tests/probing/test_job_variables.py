"""A variable that the probes replace or leave out is checked in another way, or is named as not checked."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor.hardware.network import Address, interface_addresses
from envdoctor.probing.job_variables import nccl_addresses
from tests.support.cli import finding, problems, report, run, settings, shell

UNUSABLE_INTERFACE = "network-interface-unusable"
DDP = settings(distributed="ddp")
A100 = "NVIDIA A100,8,0,40960,0,0"
ADDRESSES = [
    Address("lo", ipv6=False, running=True),
    Address("lo", ipv6=True, running=True, ipv6_loopback=True),
    Address("eth0", ipv6=False, running=True),
    Address("eth10", ipv6=False, running=True),
    Address("ib0", ipv6=True, running=True),
]


@pytest.fixture(autouse=True)
def _on_a_compute_node(monkeypatch):
    """Slurm may be installed for other tests, and would make this a login node."""
    monkeypatch.setenv("SLURMD_NODENAME", "node01")


@pytest.fixture
def login_node(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "sbatch").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.delenv("SLURMD_NODENAME")


@pytest.fixture
def cuda(small):
    small.make_cuda_build()
    return small.venv


@pytest.mark.parametrize(
    ("value", "facts", "severity"),
    [
        ("nope0", {"distributed": "ddp"}, "error"),
        ("lo,nope0", {"distributed": "fsdp"}, "error"),
        ("nope0", {}, "warning"),
        ("nope0", {"distributed": "none"}, None),
        ("lo", {"distributed": "ddp"}, None),
        ("lo", {"distributed": "ddp", "nodes": 2}, "warning"),
    ],
)
def test_gloos_interface(small, value, facts, severity):
    assert problems(small.venv.report(*settings(**facts), GLOO_SOCKET_IFNAME=value)).get(UNUSABLE_INTERFACE) == severity


@pytest.mark.slow
def test_gloos_interface_is_judged_as_torch_judges_it(small):
    values = ["lo", "lo,", ",lo", "lo,lo", "lo,,lo", "lo, lo", "l", "lo0", "^lo", "=lo", "LO", ""]
    code = """
import os, sys, torch.distributed as d
for os.environ["GLOO_SOCKET_IFNAME"] in sys.argv[1:]:
    try:
        d.init_process_group("gloo", store=d.HashStore(), rank=0, world_size=1)
        d.destroy_process_group()
    except RuntimeError:
        print("refused", repr(os.environ["GLOO_SOCKET_IFNAME"]))
"""
    named = [value for value in values if len(value) > 1]  # with no name, gloo would listen on the host's address
    printed = subprocess.check_output([sys.executable, "-c", code, *named], text=True).splitlines()
    refused = [
        value for value in values if UNUSABLE_INTERFACE in problems(small.venv.report(*DDP, GLOO_SOCKET_IFNAME=value))
    ]
    assert [f"refused {value!r}" for value in refused] == [line for line in printed if line.startswith("refused")]


def test_on_gpus_nccls_interface_is_an_error_and_gloos_a_warning(cuda, machine):
    machine(A100, A100)
    assert problems(cuda.report(*DDP, NCCL_SOCKET_IFNAME="nope")).get(UNUSABLE_INTERFACE) == "error"
    assert problems(cuda.report(*DDP, GLOO_SOCKET_IFNAME="nope")).get(UNUSABLE_INTERFACE) == "warning"
    assert UNUSABLE_INTERFACE not in problems(cuda.report(*DDP, NCCL_SOCKET_IFNAME="nope,lo"))


def test_without_its_gpus_the_job_will_run_elsewhere(cuda):
    answer = cuda.report(*DDP, NCCL_SOCKET_IFNAME="nope")
    assert UNUSABLE_INTERFACE not in problems(answer)
    assert "NCCL_SOCKET_IFNAME=nope not checked" in str(answer["unchecked"])


def test_a_login_nodes_interfaces_and_folders_prove_nothing(small, login_node):
    answer = report(*small.arguments, *DDP, GLOO_SOCKET_IFNAME="nope0", HF_HOME=os.devnull + "/cache")
    assert problems(answer) == {}
    assert answer["verdict"] == "incomplete"
    assert "GLOO_SOCKET_IFNAME=nope0 not checked" in str(answer["unchecked"])
    assert "HF_HOME" in finding(answer, "variables-not-checked")["title"]


@pytest.mark.slow
def test_the_value_that_the_job_sets_for_itself_is_the_one_that_counts(small, tmp_path):
    (tmp_path / "plain.py").write_text("import torch\n")
    (tmp_path / "own.py").write_text("import os, torch\nos.environ['GLOO_SOCKET_IFNAME'] = 'lo'\n")

    def is_reported(inherited, *command):
        options = ["--python", small.venv.python, "--no-probes", "--format", "json"]
        done = run("check", *options, "--", *command, cwd=tmp_path, GLOO_SOCKET_IFNAME=inherited)
        return UNUSABLE_INTERFACE in done.stdout

    torchrun = ["torchrun", "--nproc_per_node=2"]
    assert is_reported("nope0", *torchrun, "plain.py")
    assert not is_reported("nope0", *torchrun, "own.py")
    assert not is_reported("nope0", "env", "GLOO_SOCKET_IFNAME=lo", *torchrun, "plain.py")
    assert not is_reported("nope0", "env", "-u", "GLOO_SOCKET_IFNAME", *torchrun, "plain.py")
    assert is_reported("lo", "env", "GLOO_SOCKET_IFNAME=nope0", *torchrun, "plain.py")


def test_a_script_that_starts_a_process_group_is_refused(small, tmp_path):
    (tmp_path / "train.py").write_text("import torch.distributed as dist\ndist.init_process_group()\n")
    (tmp_path / "torchrun").touch(mode=0o755)
    options = ["--python", small.venv.python, "--no-probes"]
    done = run(
        "run", *options, "--", "./torchrun", "--nproc_per_node=2", "train.py", cwd=tmp_path, GLOO_SOCKET_IFNAME="nope0"
    )
    assert done.returncode == 125
    assert UNUSABLE_INTERFACE in done.stderr


@pytest.mark.parametrize(("first", "severity"), [("", "warning"), ("#SBATCH --nodes=2", None)])
def test_a_shell_script_may_be_meant_for_other_machines(small, tmp_path, first, severity):
    (tmp_path / "train.py").write_text("import torch\n")
    lines = ["#!/bin/sh", first, "export GLOO_SOCKET_IFNAME=nope0", "torchrun --nproc_per_node=2 train.py"]
    (tmp_path / "job.sh").write_text("\n".join(lines))
    answer = small.venv.report("--job", "job.sh", cwd=tmp_path, SLURMD_NODENAME=None, PATH="")
    assert problems(answer).get(UNUSABLE_INTERFACE) == severity


def test_an_interface_without_an_address_is_of_no_use(small, namespaces):
    answer = small.venv.report(*DDP, GLOO_SOCKET_IFNAME="lo", under=[*namespaces, *shell('exec "$@"')])
    assert problems(answer).get(UNUSABLE_INTERFACE) == "error"


def test_the_loopback_interface_is_listed():
    assert Address("lo", ipv6=False, running=True) in interface_addresses()


@pytest.mark.parametrize(
    ("value", "family", "chosen"),
    [
        ("eth", None, "eth0 eth10"),
        ("=eth1", None, ""),
        ("=eth0,ib0", None, "eth0 ib0"),
        ("^eth,lo", None, "ib0"),
        ("^=eth0", None, "lo eth10 ib0"),
        ("eth0:1", None, "eth0"),
        ("ib,lo", "AF_INET", "lo"),
        ("lo", "AF_INET6", ""),
    ],
)
def test_nccls_notation(value, family, chosen):
    assert [address.interface for address in nccl_addresses(value, family, ADDRESSES)] == chosen.split()


@given(st.text("=,:ethlib01", max_size=10))
def test_a_list_and_its_negation_share_the_interfaces_between_them(value):
    both = nccl_addresses(value, None, ADDRESSES) + nccl_addresses(f"^{value}", None, ADDRESSES)
    assert sorted(both) == sorted(address for address in ADDRESSES if not address.ipv6_loopback)


def test_what_the_probes_run_without_is_named_and_does_not_reach_them(small):
    hidden = {"PET_RDZV_ENDPOINT": "localhost:1", "MASTER_PORT": "x", "PYTHONWARNINGS": "error::ImportWarning"}
    hidden |= dict.fromkeys(("FSDP_A", "FSDP_B", "FSDP_C"), "1")
    small.on_import(f"assert not os.environ.keys() & {set(hidden)}\n")
    answer = report(*small.arguments, OMP_NUM_THREADS=8, WANDB_MODE="offline", **hidden)
    assert answer["verdict"] == "ready"
    names = finding(answer, "variables-not-checked")["title"].partition(": ")[2]
    assert names == "FSDP_*, MASTER_PORT, PET_RDZV_ENDPOINT, PYTHONWARNINGS"


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("OMP_NUM_THREADS", "", "int(os.environ.get('OMP_NUM_THREADS', 1))"),
        ("PYTHONOPTIMIZE", "2", "def f(): 'Text.'\nf.__doc__.strip()"),
        ("TRITON_CACHE_DIR", os.devnull + "/x", "os.makedirs(os.getenv('TRITON_CACHE_DIR', '.'), exist_ok=True)"),
    ],
)
def test_a_value_that_the_job_would_crash_on_reaches_the_probes(small, name, value, code):
    small.on_import(code + "\n")
    assert small.check().status == "passed"
    answer = report(*small.arguments, **{name: value})
    assert [fix["env"] for fix in finding(answer, "cause-found-by-experiment")["fixes"]] == [{name: None}]


def test_a_cache_folder_that_cannot_be_made_is_a_warning(small, tmp_path):
    assert problems(small.venv.report(HF_HOME=tmp_path / "not" / "yet")) == {}
    assert problems(small.venv.report(HF_HOME=os.devnull + "/x")) == {"cache-folder-unwritable": "warning"}
