"""A real two-node Slurm on loopback, with its own key, ports and state in a temporary folder.

Tests ask for the fixture `slurm`. `python tests/slurm.py` installs Debian's packages, or says why it cannot.
"""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support.cli import processes_with, wait_until

NODES = ("node1", "node2")
_DEVICES = ("/dev/null", "/dev/zero")
GPUS_A_NODE = len(_DEVICES)
_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "scontrol")
_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"

_CONFIG = """\
ClusterName=envdoctor
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
GresTypes=gpu
Prolog={folder}/Prolog
TaskProlog={folder}/TaskProlog
PrologEpilogTimeout=30
NodeName=node1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=4 Gres=gpu:{gpus}
NodeName=node2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=4 Gres=gpu:{gpus}
PartitionName=all Nodes=node1,node2 Default=YES State=UP
"""


def why_unavailable():
    if missing := [name for name in _PROGRAMS if not shutil.which(name, path=_PATH)]:
        return f"Slurm is not installed (no {missing[0]}): apt-get install slurm-wlm munge"
    return "Slurm's daemons must be started by root" if os.geteuid() else None


class Slurm:
    """Both nodes are this machine. In a hook or a task, SLURMD_NODENAME tells them apart."""

    def __init__(self, folder):
        self.folder = folder
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")}

    def command(self, *words, cwd=None, timeout=300, **variables):
        """Run srun, sbatch, scontrol or anything that calls them, with this process's variables."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
        return subprocess.run(
            list(map(str, words)),
            env=inherited | self.variables | {name: str(value) for name, value in variables.items()},
            cwd=cwd or self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def submit(self, script, *options, **variables):
        """Queue a shell script and return the job's id."""
        file = Path(tempfile.mkdtemp(dir=self.folder), "job.sh")
        file.write_text(_shell(script))
        output = f"--output={self.folder}/job-%j.out"
        done = self.command("sbatch", "--parsable", output, *options, file, **variables)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def batch(self, script, *options, **variables):
        """Run a shell script as a batch job to its end. The answer has `returncode` and `stdout`, with stderr in it."""
        job = self.submit(script, *options, **variables)

        def ended():
            state = self.job(job)
            assert "held" not in state["Reason"], f"a Prolog failed: {self.drained()}"
            return state["JobState"] not in ("PENDING", "RUNNING", "COMPLETING")

        wait_until(ended, 300)
        status, _, killed_by = self.job(job)["ExitCode"].partition(":")
        return subprocess.CompletedProcess(job, int(status) or -int(killed_by), self.output(job))

    def output(self, job):
        file = self.folder / f"job-{job}.out"
        return file.read_text() if file.exists() else ""

    def job(self, job):
        words = self.command("scontrol", "--oneliner", "show", "job", job).stdout.split()
        return dict(word.partition("=")[::2] for word in words)

    def hook(self, name, script):
        """Set the Prolog or the TaskProlog to a shell script."""
        (self.folder / name).write_text(_shell(script))
        (self.folder / name).chmod(0o755)

    def _nodes(self, column):
        lines = self.command("sinfo", "--Node", "--noheader", f"--format=%N {column}").stdout.splitlines()
        return dict(line.split(" ", 1) for line in lines)

    def drained(self):
        """{node: reason} for those that take no more jobs."""
        return {node: reason for node, reason in self._nodes("%E").items() if reason != "none"}

    def log(self, daemon):
        """Of `slurmctld`, `node1` or `node2`."""
        return (self.folder / f"{daemon}.log").read_text()

    def reset(self):
        """No hooks, no jobs, and both nodes idle."""
        for name in ("Prolog", "TaskProlog"):
            self.hook(name, "exit 0")
        self.command("scancel", "--partition=all")
        for node in self.drained():
            self.command("scontrol", "update", f"NodeName={node}", "State=RESUME")
        wait_until(lambda: self._nodes("%T") == dict.fromkeys(NODES, "idle"), 60)


def quoted(*words):
    return shlex.join(map(str, words))


def _shell(script):
    return f"#!/bin/sh\n{textwrap.dedent(script).strip()}\n"


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _configure(folder):
    folder.chmod(0o755)  # munged insists that every user can reach its socket
    (folder / "state").mkdir()
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder, host=host, ports=_free_ports(3), gpus=GPUS_A_NODE))
    # Slurm hands out GPUs as device files, which it only names to the job: any device will do.
    for number, device in enumerate(_DEVICES):
        (folder / f"gpu{number}").symlink_to(device)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-{GPUS_A_NODE - 1}]\n")


@contextmanager
def started():
    # The path of a socket must be short, so pytest's folders will not do.
    with tempfile.TemporaryDirectory(prefix="slurm-") as name, ExitStack() as stack:
        slurm = Slurm(Path(name))
        _configure(slurm.folder)
        stack.callback(_kill_what_is_left, slurm)

        def start(*words):
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            daemon = subprocess.Popen(words, env={"PATH": _PATH, **slurm.variables}, cwd=name, **streams)
            stack.callback(daemon.wait)
            stack.callback(daemon.kill)

        files = [f"--{kind}-file={name}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        start("munged", "--foreground", f"--socket={name}/munge.socket", *files)
        wait_until((slurm.folder / "munge.socket").exists, 30)
        for hook in ("Prolog", "TaskProlog"):
            slurm.hook(hook, "exit 0")
        start("slurmctld", "-D")
        for node in NODES:
            start("slurmd", "-D", "-N", node)
        slurm.reset()
        yield slurm
        slurm.reset()


def _kill_what_is_left(slurm):
    """Steps outlive their slurmd. All that this cluster started has its configuration's path among its variables."""
    for process in processes_with(f"SLURM_CONF={slurm.variables['SLURM_CONF']}"):
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)


if __name__ == "__main__":
    if why_unavailable() and os.geteuid() == 0 and shutil.which("apt-get"):
        for arguments in (["update"], ["install", "--yes", "--no-install-recommends", "slurm-wlm", "munge"]):
            subprocess.run(["apt-get", "-qq", *arguments], env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
    if reason := why_unavailable():
        print(f"The tests on real Slurm will be skipped. {reason}", file=sys.stderr)
