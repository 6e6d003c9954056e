"""Finds what ended an attempt, among the failures of its processes and in its output."""

from msgspec.structs import replace

from envdoctor.dryrun.attempt import Attempt
from envdoctor.logs.reader import parse_log
from envdoctor.model.dry_run import JobFailure
from envdoctor.model.failure import Failure

# With these a launcher, or a surviving rank, only says that another process has failed.
_ECHOES = (
    "ChildFailedError",
    "CalledProcessError",
    "ProcessRaisedException",
    "ProcessExitedException",
    "SignalException",
)
_LAST_LINES = 3


def failure_of(attempt: Attempt) -> JobFailure | None:
    """Returns the failure of a command that exited, or None if it worked."""
    if attempt.ending != "exited":
        return None
    record = attempt.record
    reported = [(pid, found) for pid, found in record.failures if found.failure.exception not in _ECHOES]
    # A script without `set -e` goes on after its training has died. But it may also try an import, and recover.
    of_training = [found for pid, found in reported if pid in record.working]
    last_process = next(reversed(record.interpreters), None)
    of_last_process = [found for pid, found in reported if pid == last_process]
    if attempt.status == 0:
        is_unfinished = bool(of_training) or "train" not in record.stages
        candidates = [*of_training, *of_last_process] if is_unfinished else []
    else:
        candidates = [*of_training, *(found for _, found in reversed(reported))]
    if candidates and candidates[0].failure.exception != "SystemExit":
        return candidates[0]
    if not candidates and attempt.status == 0:
        return None
    found = candidates[0] if candidates else JobFailure(failure=Failure("", ""), stage=record.stage)
    return replace(found, failure=_failure_in_output(attempt), model_ran=found.model_ran or "train" in record.stages)


def _failure_in_output(attempt: Attempt) -> Failure:
    """Reads a failure that was no exception: a refused flag, a signal, or a shell's error."""
    lines = [line for line in attempt.output.decode(errors="replace").splitlines() if line.strip()]
    status = attempt.status or 0
    by_signal = [f"The job ended with exit status {status}"] if not 0 <= status <= 128 else []
    log = parse_log([*lines, *by_signal], "the job's output")
    if log.failure and not log.survived and log.failure.exception != "BadLoss":
        return log.failure
    return Failure("", lines[-1] if lines else f"exit status {status}", preceded_by=tuple(lines[-_LAST_LINES:-1]))
