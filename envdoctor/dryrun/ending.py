"""Finds what ended an attempt, among the failures of its processes and in its output."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from envdoctor.dryrun.attempt import Attempt
from envdoctor.dryrun.events import JobRecord, ProcessFailure
from envdoctor.logs.reader import parse_log
from envdoctor.model.dry_run import JobFailure
from envdoctor.model.failure import Failure

# With these a launcher only says that another process has failed.
_ECHOES = (
    "ChildFailedError",
    "CalledProcessError",
    "ProcessRaisedException",
    "ProcessExitedException",
    "SignalException",
)
# With these a rank says that another has gone, and it may say so before the other has said why.
_LOST_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|ncclRemoteError|remote process exited|Failed to recv|Broken pipe"
)
_LAST_LINES = 3


def failure_of(attempt: Attempt) -> JobFailure | None:
    """Returns the failure of a command that exited, or None if it worked."""
    if attempt.ending != "exited":
        return None
    record = attempt.record
    status = attempt.status or record.batch_status
    root = _root(record, has_failed=bool(status))
    if root is None and not status:
        return None
    if root and not _is_bare_exit(root.found):
        is_a_later_script = root.pid not in record.training and "after-training" in record.stages
        if not is_a_later_script:
            return root.found
        is_early = root.found.stage in ("start", "load", "preprocess")
        # It may read what the toy has left.
        return replace(root.found, stage="after-training" if is_early else root.found.stage, model_ran=True)
    found = root.found if root else JobFailure(failure=Failure("", ""), stage=record.stage)
    if root and not attempt.status:  # the last lines are those of whatever ran afterwards
        failure = Failure("", f"exit status {found.failure.message}")
    else:
        failure = _failure_in_output(_lines_after_recoveries(attempt), status)
    return replace(found, failure=failure, model_ran=found.model_ran or "train" in record.stages)


def failures_passed_over(attempt: Attempt) -> Iterator[JobFailure]:
    """Yields the failures of scripts that a completed job went on after. It may have meant to, or lack `set -e`."""
    return (entry.found for entry in _own_failures(attempt.record) if not _is_inline(entry.found))


def _own_failures(record: JobRecord) -> list[ProcessFailure]:
    """Returns the failures in the order in which they came, but a rank's loss of its peer last."""
    own = [entry for entry in record.failures if entry.found.failure.exception not in _ECHOES]
    return sorted(own, key=lambda entry: bool(_LOST_PEER.search(entry.found.failure.message)))


def _root(record: JobRecord, *, has_failed: bool) -> ProcessFailure | None:
    """A script without `set -e` goes on after its training has died. But it may also try a step, and recover."""
    failures, failed = _own_failures(record), {entry.pid for entry in record.failures}
    succeeded = [pid for pid in record.working if pid not in failed]
    at_work = [entry for entry in failures if entry.pid in record.working]
    for entry in at_work:
        is_recovered = not record.started_after(entry).isdisjoint(succeeded)
        if entry.pid in record.training or not is_recovered:
            return _cause_of(entry, failures)
    if record.training and not has_failed:
        return None
    last = [entry for entry in failures if not record.started_after(entry) - failed]
    if scripts := [entry for entry in last if not _is_inline(entry.found)]:
        return _cause_of(scripts[0], failures)
    return at_work[0] if at_work and not has_failed else None


def _cause_of(entry: ProcessFailure, failures: list[ProcessFailure]) -> ProcessFailure:
    """A rank that only lost its peer gives way to the peer, however little that had done."""
    if not _LOST_PEER.search(entry.found.failure.message):
        return entry
    return next((other for other in failures if other.processes_before == entry.processes_before), entry)


def _is_inline(found: JobFailure) -> bool:
    """Whether it is of a `python -c` or a here-document, with which scripts test for a package."""
    own = {frame.file for frame in found.frames if frame.origin == "user"}
    return bool(found.frames) and found.frames[0].file in ("<string>", "<stdin>") and own <= {"<string>"}


def _is_bare_exit(found: JobFailure) -> bool:
    return found.failure.exception == "SystemExit" and found.failure.message.lstrip("-").isdigit()


def _lines_after_recoveries(attempt: Attempt) -> list[str]:
    """Returns the output after the last exception that the job went on from."""
    lines, record = (
        [line for line in attempt.output.decode(errors="replace").splitlines() if line.strip()],
        attempt.record,
    )
    recovered = {entry.found.failure.headline for entry in record.failures if record.started_after(entry)}
    return lines[max((number for number, line in enumerate(lines, 1) if line in recovered), default=0) :]


def _failure_in_output(lines: list[str], status: int) -> Failure:
    """Reads a failure that was no exception: a message before an exit, a signal, or a shell's error."""
    by_signal = [f"The job ended with exit status {status}"] if not 0 <= status <= 128 else []
    log = parse_log([*lines, *by_signal], "the job's output")
    if log.failure and not log.survived and log.failure.exception != "BadLoss":
        return log.failure
    return Failure("", lines[-1] if lines else f"exit status {status}", preceded_by=tuple(lines[-_LAST_LINES:-1]))
