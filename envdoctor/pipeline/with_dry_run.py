"""Adds a dry run to what a check gathers."""

import os
import sys
from functools import partial

from msgspec.structs import replace

from envdoctor.dryrun.attempt import Watchers
from envdoctor.dryrun.flow import dry_run_job
from envdoctor.failures.explain import explanations
from envdoctor.model.check import Context
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.failure import Failure
from envdoctor.model.rule import Rules
from envdoctor.pipeline.gather import Gathered, gather_facts
from envdoctor.pipeline.request import Progress, Request


def gather_with_dry_run(request: Request, rules: Rules, deadline: float, progress: Progress) -> Gathered:
    """Gathers the facts and runs the job. The facts are those of the interpreter that the job really trained in."""
    facts = _gather_if_readable(request, rules, deadline, progress)
    watchers = Watchers(
        stage=lambda stage: progress(f"Dry run: {stage}"),
        output=_show_output if request.show_output else lambda _: None,
    )
    outcome = dry_run_job(
        request.command,
        facts.context.environment,
        uncontained=request.uncontained,
        timeout=request.timeout,
        deadline=deadline,
        watchers=watchers,
        is_explained=partial(_is_explained, facts.context),
    )
    used, checked = outcome.interpreter, facts.context.environment.interpreter
    if used and request.python is None and not _is_same_environment(used, checked) and os.access(used, os.X_OK):
        facts = _gather_if_readable(replace(request, python=used), rules, deadline + _REGATHER_SECONDS, progress)
    return facts._replace(context=replace(facts.context, dry_run=outcome))


_REGATHER_SECONDS = 10.0


def _gather_if_readable(request: Request, rules: Rules, deadline: float, progress: Progress) -> Gathered:
    """A command that cannot be read can still be run."""
    try:
        return gather_facts(request, rules, deadline, progress)
    except EnvdoctorError:
        return gather_facts(replace(request, command=()), rules, deadline, progress)


def _is_same_environment(first: str, second: str | None) -> bool:
    # An interpreter is a link to the base installation's, so only its folder tells the environment.
    folders = [os.path.realpath(os.path.dirname(path)) for path in (first, second or "")]  # noqa: PTH120
    return second is not None and folders[0] == folders[1]


def _is_explained(context: Context, failure: Failure) -> bool:
    causes = explanations(failure, context.rules, context.environment, context.job, last_resorts=False)
    return bool(causes) and causes[0].certainty == "confirmed"


def _show_output(data: bytes) -> None:
    sys.stderr.write(data.decode(errors="replace"))
    sys.stderr.flush()
