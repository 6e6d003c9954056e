"""The versions and the job that a log tells of. Nothing that it names is opened."""

import ast
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import asdict
from packaging.utils import canonicalize_name

from envdoctor.frameworks import COMMANDS, framework_named, transformers
from envdoctor.frameworks.shared.framework import CommandLine
from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.failure import Log
from envdoctor.model.job import Job
from envdoctor.model.source import Source
from envdoctor.sources.paste import parse_paste
from envdoctor.sources.saved_report import Facts

_PASTE_LIMIT = 2**17  # characters, from each end of the log
_COMMAND_LINES = 200
_COMMANDS = 20
_FOUND_VERSION = re.compile(r"but found ([\w.-]{1,60})==(\d[\w.+]{0,40}\w)")
_LAUNCH = re.compile(
    r"(?:^[\s`!+]{0,20}|[$#%] |cmd = |nohup |srun (?:-\S{1,60} ){0,20})(?:\w{1,60}=\S{0,200} ){0,10}"
    rf"((?:\S{{0,200}}/)?(?:python[\d.]{{0,5}}|torchrun|deepspeed|accelerate|{'|'.join(COMMANDS)}) .+)"
)
_REPEATED_COMMAND = re.compile(r"Command '(\[.+\])' (?:returned|died)")


def with_log_facts(log: Log, given: Environment, job: Job) -> tuple[Environment, Job]:
    """The given environment and job, with their gaps filled from the log."""
    paste = parse_paste(_bounded(log.prose), log.source)
    job = job.without_assumptions().over(_launched_job(log)).over(job).over(paste.job)
    if given.interpreter and given.packages_complete:
        return given, job
    facts = _from_paths(log.site_folders) | paste.facts
    if "torch" in given.packages:
        facts.pop("torch_build", None)
    blank = asdict(Environment())
    known = {key: value for key, value in asdict(given).items() if value != blank[key]}
    stated = _from_messages(log) | facts.get("packages", {})
    known["packages"] = {name: version for name, version in stated.items() if not given.lacks(name)} | given.packages
    conflicts = facts.get("conflicts", {}).items()
    known["conflicts"] = {key: rivals for key, rivals in conflicts if key not in {*known, *given.packages}}
    known["conflicts"] |= given.conflicts
    if "absent" in facts:
        known["absent"] = (*(name for name in facts["absent"] if name not in given.packages), *known.get("absent", ()))
    return Environment(**(facts | known)), job


def _bounded(lines: Sequence[str]) -> str:
    text = "\n".join(lines)
    if len(text) <= 2 * _PASTE_LIMIT:
        return text
    return text[:_PASTE_LIMIT].rpartition("\n")[0] + "\n\n" + text[-_PASTE_LIMIT:].partition("\n")[2]


def _from_paths(folders: Sequence[str]) -> Facts:
    facts: Facts = {}
    pythons = {found[1] for folder in folders if (found := re.search(r"/python(3\.\d{1,2})t?/[^/]+$", folder))}
    if len(pythons) == 1:
        facts["python"] = pythons.pop()
    if any(re.match(r"[A-Za-z]:/", folder) for folder in folders):
        facts["platform"] = "windows"
    elif any(folder.startswith(("/Users/", "/opt/homebrew/", "/Library/")) for folder in folders):
        facts["platform"] = "macos"
    return facts


def _from_messages(log: Log) -> dict[str, str]:
    """transformers' own version check says what it found."""
    messages = (link.message for link in (log.failure.chain() if log.failure else ()))
    return {canonicalize_name(name): version for text in messages for name, version in _FOUND_VERSION.findall(text)}


def _launched_job(log: Log) -> Job:
    """The facts of the launch line that tells the most."""
    jobs = []
    for words, _ in zip(_commands(log), range(_COMMANDS), strict=False):
        with suppress(EnvdoctorError):  # a line that only looks like a launch, or is cut off
            jobs.append(_job_of(words, Source("other", f"the launch line in {log.source}")))
    return max(jobs, key=lambda job: len(job.facts), default=Job())


def _commands(log: Log) -> Iterator[list[str]]:
    for message in log.commands:
        if repeated := _REPEATED_COMMAND.search(message):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                yield [str(word) for word in ast.literal_eval(repeated[1].replace("\\", "/"))]
    for index, line in enumerate(log.prose):
        if ("-" in line or ".py" in line or "\\" in line) and (launch := _LAUNCH.search(line[:4000])):
            parts = [launch[1]]
            for following in log.prose[index + 1 : index + _COMMAND_LINES]:
                if not parts[-1].endswith("\\"):
                    break
                parts.append(following)
            with suppress(ValueError):
                yield shlex.split(" ".join(part.rstrip("\\`") for part in parts)[:20_000], comments=True)


def _job_of(words: list[str], source: Source) -> Job:
    from envdoctor.jobs.configs import accelerate
    from envdoctor.jobs.configs.dialects import dialect_of, framework_of_flags, read_with
    from envdoctor.jobs.launch.launchers import reader_for
    from envdoctor.jobs.launch.processes import process_facts

    reader = reader_for(words[0]) if words else None
    launch = reader(CommandLine(words[1:], source, {})) if reader else None
    if launch is None:
        return Job()
    framework = framework_named(launch.dialect) if launch.dialect else framework_of_flags(launch.arguments)
    if not (launch.dialect or framework.public):  # such flags are as likely to be a script's own
        framework = transformers.FRAMEWORK
    # What a launcher only implies is left out: the script and configs, which may say otherwise, are not at hand.
    if launch.launcher == "accelerate":
        launcher = read_with(accelerate.read, launch.flags).job
    else:
        launcher = process_facts(launch)[0]
    return read_with(dialect_of(framework).read, launch.arguments).job.over(launcher)
