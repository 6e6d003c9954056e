"""Works out where and how the job that wrote a log ran: its interpreter, its versions and its launch command.

A log is untrusted, so no file that it names is opened and no program that it names is started.
"""

import ast
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from packaging.utils import canonicalize_name

from envdoctor.frameworks import COMMANDS, framework_named, transformers
from envdoctor.frameworks.shared.framework import CommandLine
from envdoctor.installed.interpreter.find import describe_interpreter, find_interpreter
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.failure import Log
from envdoctor.model.job import Job
from envdoctor.model.source import Source

_MAX_COMMANDS = 20
_MAX_COMMAND_LINES = 200
_MAX_COMMAND_LENGTH = 20_000
_MAX_LINE_LENGTH = 4000
_FOUND_VERSION = re.compile(r"but found ([\w.-]{1,60})==(\d[\w.+]{0,40}\w)")
# A launcher at the start of a line, or after a prompt, nohup or srun. Group 1 is the command.
_LAUNCH = re.compile(
    r"(?:^[\s`!+]{0,20}|[$#%] |cmd = |nohup |srun (?:-\S{1,60} ){0,20})(?:\w{1,60}=\S{0,200} ){0,10}"
    rf"((?:\S{{0,200}}/)?(?:python[\d.]{{0,5}}|torchrun|deepspeed|accelerate|{'|'.join(COMMANDS)}) .+)"
)
_CALLED_PROCESS_ERROR = re.compile(r"Command '(\[.+\])' (?:returned|died)")


def default_interpreter_if_used(site_folders: Sequence[str], deadline: float) -> str | None:
    """Returns the default interpreter, if the traceback's libraries are on its path. No other one is started."""
    folders = set(map(_normalized, site_folders))
    if not folders or not all(os.path.isabs(path) and os.path.isdir(path) for path in folders):  # noqa: PTH112, PTH117
        return None
    executable = find_interpreter(None)
    try:
        search_path = describe_interpreter(executable, deadline).path
    except EnvdoctorError:
        return None
    return executable if folders <= set(map(_normalized, search_path)) else None


def _normalized(folder: str) -> str:
    return os.path.normcase(os.path.normpath(folder))


def python_and_platform(site_folders: Sequence[str]) -> dict[str, str]:
    """Returns the `python` and `platform` fields of the environment, as far as a traceback's paths show them."""
    fields = {}
    pythons = {match[1] for folder in site_folders if (match := re.search(r"/python(3\.\d{1,2})t?/[^/]+$", folder))}
    if len(pythons) == 1:
        fields["python"] = pythons.pop()
    if any(re.match(r"[A-Za-z]:/", folder) for folder in site_folders):
        fields["platform"] = "windows"
    elif any(folder.startswith(("/Users/", "/opt/homebrew/", "/Library/")) for folder in site_folders):
        fields["platform"] = "macos"
    return fields


def versions_in_messages(log: Log) -> dict[str, str]:
    """Returns the installed versions that transformers' own version check names when it fails."""
    chain = log.failure.chain() if log.failure else []
    return {
        canonicalize_name(name): version for link in chain for name, version in _FOUND_VERSION.findall(link.message)
    }


def launched_job(log: Log) -> Job:
    """Returns the job facts of the log's most informative launch command."""
    source = Source("other", f"the launch line in {log.source}")
    jobs = []
    for words in islice(_launch_commands(log), _MAX_COMMANDS):
        with suppress(EnvdoctorError):  # the line only looks like a launch, or is cut off
            jobs.append(_read_job(words, source))
    return max(jobs, key=lambda job: len(job.facts), default=Job())


def _launch_commands(log: Log) -> Iterator[list[str]]:
    """Yields the words of each command that a launcher's error quotes, or that the log shows as it was typed."""
    for message in log.commands:
        if quoted := _CALLED_PROCESS_ERROR.search(message):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                yield [str(word) for word in ast.literal_eval(quoted[1].replace("\\", "/"))]
    for index, line in enumerate(log.prose):
        may_have_arguments = "-" in line or ".py" in line or "\\" in line
        if may_have_arguments and (launch := _LAUNCH.search(line[:_MAX_LINE_LENGTH])):
            command = _join_continued_lines(launch[1], log.prose[index + 1 : index + _MAX_COMMAND_LINES])
            with suppress(ValueError):
                yield shlex.split(command[:_MAX_COMMAND_LENGTH], comments=True)


def _join_continued_lines(first: str, following: Sequence[str]) -> str:
    parts = [first]
    for line in following:
        if not parts[-1].endswith("\\"):
            break
        parts.append(line)
    return " ".join(part.rstrip("\\`") for part in parts)


def _read_job(words: list[str], source: Source) -> Job:
    # Slow to import, and many logs show no launch command.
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
    # What a launcher only implies is left out: the script and configs, which may say otherwise, are not available.
    if launch.launcher == "accelerate":
        launcher_facts = read_with(accelerate.read, launch.flags).job
    else:
        launcher_facts = process_facts(launch)[0]
    return read_with(dialect_of(framework).read, launch.arguments).job.over(launcher_facts)
