"""Stands in for sbatch, salloc, qsub and bsub. The job runs here and at once, and nothing is submitted."""

import hashlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from envdoctor.dryrun.launch.allocation import HOST, Size, allocation_variables, count_in
from envdoctor.dryrun.launch.settings import CannotContinue, LaunchSettings
from envdoctor.dryrun.launch.stand_ins.call import Call
from envdoctor.jobs.launch.env_wrappers import container_in
from envdoctor.jobs.launch.program_files import shebang
from envdoctor.jobs.launch.wrappers import parse_options, split_wrapper

JOB_ID = "1"
Options = Mapping[str, str]

_DIRECTIVES = {"sbatch": "SBATCH", "qsub": "PBS", "bsub": "BSUB"}
_LONG_NAMES = {
    "-N": "--nodes", "-n": "--ntasks", "--tasks-per-node": "--ntasks-per-node", "-c": "--cpus-per-task", "-G": "--gpus",
    "-J": "--job-name", "-a": "--array", "-D": "--chdir", "-d": "--dependency", "-p": "--partition", "-A": "--account",
}  # fmt: skip
_EXPORTED = {
    "--cpus-per-task": "SLURM_CPUS_PER_TASK", "--gpus": "SLURM_GPUS", "--gpus-per-node": "SLURM_GPUS_PER_NODE",
    "--gpus-per-task": "SLURM_GPUS_PER_TASK", "--job-name": "SLURM_JOB_NAME", "--partition": "SLURM_JOB_PARTITION",
    "--account": "SLURM_JOB_ACCOUNT", "--qos": "SLURM_JOB_QOS", "--cpus-per-gpu": "SLURM_CPUS_PER_GPU",
}  # fmt: skip
_ONLY_ASKING = {"--version", "--help", "--usage", "--test-only"}


def header_words(script: str, directive: str) -> list[str]:
    """Returns the options in a script's header, which ends at its first command."""
    words = []
    for line in script.splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if re.match(rf"#{directive}\s", line):
            try:
                words += shlex.split(line[len(directive) + 1 :], comments=True)
            except ValueError:  # an unclosed quote
                words += line.split()[1:]
    return words


def slurm_options(words: Sequence[str]) -> tuple[Options, list[str]]:
    """Returns the options of a Slurm command by their long names, and the command that it starts."""
    split = split_wrapper(words)
    if split is None:
        return {}, []
    if container := container_in([word for word in split.wrapper.options if word.startswith("--")]):
        raise CannotContinue(f"{container} starts a container. Run envdoctor dry-run inside the container")
    return {_LONG_NAMES.get(name, name): value or "" for name, value in parse_options(split.wrapper)}, split.command


def size_of(options: Options, allocated: Size | None = None) -> Size:
    """Returns the size of a job, or that of a step in an allocation."""
    nodes = count_in(options.get("--nodes"))
    per_node = count_in(options.get("--ntasks-per-node"))
    tasks = count_in(options.get("--ntasks")) or (per_node and per_node * (nodes or (allocated or Size()).nodes))
    tasks = tasks or (allocated.tasks if allocated and allocated.tasks > 1 else nodes) or 1
    return Size(nodes or min((allocated or Size()).nodes, tasks), tasks)


def slurm_variables(options: Options, settings: LaunchSettings) -> dict[str, str]:
    """Returns the variables of a new allocation."""
    size = size_of(options)
    gpus = _gpus_per_node(options, size)
    variables = {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), JOB_ID),
        **dict.fromkeys(("SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"), options.get("--cpus-per-task") or "1"),
        **dict.fromkeys(("SLURM_JOB_NAME", "SLURM_JOB_PARTITION", "SLURM_CLUSTER_NAME"), "dry-run"),
        "SLURM_JOB_USER": os.environ.get("USER", ""),
        "SLURM_SUBMIT_DIR": str(Path.cwd()),
        "SLURM_SUBMIT_HOST": HOST,
        "SLURM_TMPDIR": tempfile.gettempdir(),  # many sites set it
        **allocation_variables(size, settings),
        **step_variables(options),
    }
    if gpus:
        devices = ",".join(map(str, range(min(gpus, settings.max_ranks))))
        variables |= {"SLURM_GPUS_ON_NODE": str(gpus), "SLURM_JOB_GPUS": devices}
        variables["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", devices)
    if indices := re.findall(r"\d+", re.sub(r"[%:]\d+", "", options.get("--array", ""))):
        variables |= dict.fromkeys(("SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_MIN"), indices[0])
        variables |= {"SLURM_ARRAY_JOB_ID": JOB_ID, "SLURM_ARRAY_TASK_MAX": indices[-1]}
        variables["SLURM_ARRAY_TASK_COUNT"] = str(_array_length(options["--array"]))
        settings.change("scheduler", f"of the job array, only task {indices[0]} runs")
    if size.nodes > 1:
        settings.change("scheduler", f"the job is told that it has 1 node, not {size.nodes}")
    return variables


def step_variables(options: Options) -> dict[str, str]:
    exported = {name: options[option] for option, name in _EXPORTED.items() if option in options}
    return exported | _assignments(options.get("--export", ""))


def salloc(call: Call) -> list[str] | int:
    options, command = slurm_options(call.words)
    if not command:
        return 0
    call.settings.change("scheduler", "the job runs on this machine, in a stand-in for Slurm's allocation")
    os.environ.update(slurm_variables(options, call.settings))
    return call.routed(command)


def submit(call: Call) -> int:
    """Runs the job to its end, and then answers as the scheduler answers a submission."""
    if not _ONLY_ASKING.isdisjoint(call.arguments[:1]) or "--test-only" in call.arguments:
        return 0
    # bsub's options have the form of qsub's: a dash and a value.
    parser = "sbatch" if call.name == "sbatch" else "qsub"
    split = split_wrapper([parser, *call.arguments])
    given, command = (list(split.wrapper.options), split.command) if split else ([], [])
    wrapped = slurm_options([parser, *given])[0].get("--wrap")
    if call.name == "bsub" and command and not Path(command[0]).is_file():
        wrapped = shlex.join(command) if len(command) > 1 else command[0]
    if wrapped is not None or not command:
        command = [_spool(f"#!/bin/sh\n{wrapped}\n" if wrapped is not None else sys.stdin.read(), call.settings)]
    try:
        script = Path(command[0]).read_text(errors="replace")
    except OSError:
        return call.refuse(f"error: Unable to open file {command[0]}")
    if call.name == "sbatch" and not script.startswith("#!"):
        return call.refuse("error: This does not look like a batch script. The first line must start with #!")

    options, _ = slurm_options([parser, *header_words(script, _DIRECTIVES[call.name]), *given])
    status = 0
    if "afternotok" in options.get("--dependency", "") or not _is_first_submission(script, call.settings):
        call.settings.gap(f"The dry run ran each batch script once, and skipped a further job from {call.name}")
    else:
        call.settings.change("scheduler", f"{call.name} runs the job on this machine, and submits nothing")
        status = _run(call, command, options)
    answers = {"qsub": JOB_ID, "bsub": f"Job <{JOB_ID}> is submitted to default queue <normal>."}
    print(JOB_ID if "--parsable" in options else answers.get(call.name, f"Submitted batch job {JOB_ID}"))
    return status


def _run(call: Call, command: list[str], options: Options) -> int:
    script, settings = str(Path(command[0]).absolute()), call.settings
    if call.name == "sbatch":
        variables = slurm_variables({"--job-name": Path(script).name, **options}, settings)
        variables["ENVDOCTOR_DRY_RUN_SCRIPT"] = script  # for `scontrol show job`
    else:
        variables = _pbs_and_lsf_variables(call.name, options, settings)
    folder = options.get("--chdir") if call.name == "sbatch" else None
    if folder and not Path(folder).is_dir():
        raise CannotContinue(f"the job's working directory, {folder}, is not on this machine")
    # The caller may be capturing the job's id, so the job writes to the dry run's log.
    with Path(settings.scratch, "output.log").open("ab") as log:
        words = call.routed([*(shebang(script) or ["bash"]), script, *command[1:]])
        status = subprocess.call(
            words, env=os.environ | variables, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    if status:
        settings.emit("job-failed", status=status)
    return status if status >= 0 else 128 - status


def _pbs_and_lsf_variables(name: str, options: Options, settings: LaunchSettings) -> dict[str, str]:
    hosts = _spool(f"{HOST}\n", settings)
    if name == "bsub":
        index = re.search(r"\[(\d+)", options.get("--job-name", ""))
        variables = {"LSB_JOBID": JOB_ID, "LSB_JOBINDEX": index[1] if index else "0", "LSB_HOSTS": HOST}
        return variables | {"LSB_DJOB_HOSTFILE": hosts, "LSB_DJOB_NUMPROC": "1", "LS_SUBCWD": str(Path.cwd())}
    variables = {"PBS_JOBID": JOB_ID, "PBS_JOBNAME": "dry-run", "PBS_NODEFILE": hosts, "PBS_O_WORKDIR": str(Path.cwd())}
    if (first := count_in(options.get("--job-name") or options.get("-t"))) is not None:  # PBS spells an array -J
        variables |= dict.fromkeys(("PBS_ARRAY_INDEX", "PBS_ARRAYID"), str(first))
    return variables | _assignments(options.get("-v", ""))


def _assignments(listed: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+)=([^,]*)", listed))


def _gpus_per_node(options: Options, size: Size) -> int:
    def count(option: str) -> int:
        return count_in(options.get(option, "").rpartition(":")[2]) or 0

    gres = re.search(r"\bgpu(?::[^:,]*[^\d:,][^:,]*)?(?::(\d+))?", options.get("--gres", ""))
    in_all = count("--gpus") or count("--gpus-per-task") * size.tasks
    return count("--gpus-per-node") or (int(gres[1] or 1) if gres else -(-in_all // size.nodes))


def _array_length(indices: str) -> int:
    ranges = re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", indices.partition("%")[0])
    return sum(len(range(int(first), int(last or first) + 1, int(step or 1) or 1)) for first, last, step in ranges)


def _spool(text: str, settings: LaunchSettings) -> str:
    descriptor, path = tempfile.mkstemp(prefix="batch-", dir=settings.scratch)
    with os.fdopen(descriptor, "wb") as file:
        file.write(os.fsencode(text))
    return path


def _is_first_submission(script: str, settings: LaunchSettings) -> bool:
    """A job may submit itself again, and a sweep submits one script many times, with other numbers in it."""
    digest = hashlib.sha256(os.fsencode(re.sub(r"[\d.]+(e-?\d+)?", "0", script))).hexdigest()
    try:
        Path(settings.scratch, f"submitted-{digest}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
