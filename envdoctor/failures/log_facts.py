"""Fills the gaps in the given environment and job with what a log shows, read both as a log and as a paste."""

from collections.abc import Sequence

from envdoctor.failures.log_origin import launched_job, python_and_platform, versions_in_messages
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Log
from envdoctor.model.job import Job
from envdoctor.sources.pastes.parser import parse_paste
from envdoctor.sources.version_source import EnvironmentFields, stated_fields

_PASTE_LIMIT = 2**17  # characters, from each end of the log


def with_log_facts(log: Log, given: Environment, job: Job) -> tuple[Environment, Job]:
    """Returns the given environment and job, with their gaps filled from the log."""
    paste = parse_paste(_head_and_tail(log.prose), log.source)
    job = job.without_assumptions().over(launched_job(log)).over(job).over(paste.job)
    if given.interpreter and given.packages_complete:
        return given, job
    logged: EnvironmentFields = {**python_and_platform(log.site_folders), **paste.facts}
    logged["packages"] = versions_in_messages(log) | logged.get("packages", {})
    return _fill_gaps(given, logged), job


def _fill_gaps(given: Environment, logged: EnvironmentFields) -> Environment:
    """Adds the log's fields to the environment. Where the two disagree, the given environment wins."""
    if "torch" in given.packages:
        logged.pop("torch_build", None)
    fields = stated_fields(given)
    packages = {name: version for name, version in logged["packages"].items() if not given.lacks(name)}
    fields["packages"] = packages | given.packages
    settled = {*fields, *given.packages}
    conflicts = {key: values for key, values in logged.get("conflicts", {}).items() if key not in settled}
    fields["conflicts"] = conflicts | given.conflicts
    if "absent" in logged:
        fields["absent"] = (*(name for name in logged["absent"] if name not in given.packages), *given.absent)
    return Environment(**(logged | fields))


def _head_and_tail(lines: Sequence[str]) -> str:
    """Joins the lines, leaving out the middle of a long log."""
    text = "\n".join(lines)
    if len(text) <= 2 * _PASTE_LIMIT:
        return text
    return text[:_PASTE_LIMIT].rpartition("\n")[0] + "\n\n" + text[-_PASTE_LIMIT:].partition("\n")[2]
