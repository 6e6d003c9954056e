"""What a check is, what it is given, and the one loop that runs checks."""

import ast
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from envdoctor.model.crash import Crash, CrashGuard
from envdoctor.model.dry_run import DryRunOutcome
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding
from envdoctor.model.job import Job
from envdoctor.model.merge import merge
from envdoctor.model.probe import ProbeResult
from envdoctor.model.rule import Rules
from envdoctor.model.settings import RawConfigs, Vocabulary


class PredictedFailure(Struct, frozen=True):
    """API drift that the libraries' source or the record of releases shows."""

    finding: Finding
    failure: Failure | None  # the exception that the job would stop with


class JobVariables(Struct, frozen=True, kw_only=True):
    """The environment variables that a job on this machine will get."""

    values: dict[str, str]
    set_in_files: frozenset[str] = frozenset()  # by a shell script, and not on the command line or before it
    scripts: Sequence[ast.Module] = ()  # the job's Python, which may set variables itself
    scheduled: bool = False  # a scheduler picks the node
    probed: bool = False  # probes run, so a pass could be taken to cover these variables


class Context(Struct, frozen=True, kw_only=True):
    """Everything that was gathered. A check judges from this, and starts no process."""

    environment: Environment
    job: Job = Job()
    rules: Rules = {}
    probes: Sequence[ProbeResult] = ()
    dry_run: DryRunOutcome | None = None
    api_drift: Sequence[PredictedFailure] = ()
    configs: RawConfigs | None = None  # None where no file or command describes the job
    vocabulary: Vocabulary = Vocabulary()
    variables: JobVariables | None = None  # None where the job does not run from this shell
    crashes: tuple[Crash, ...] = ()  # of envdoctor, as it gathered all this
    require_gpu: bool = False
    whole_node: bool = False  # there is no job, and the node has to be fit for any


class Gap(NamedTuple):
    """Something that could not be checked. It keeps the verdict from being `ready`."""

    text: str


class Retraction(NamedTuple):
    """Drops a finding of an earlier check, which this one has disproved or explained."""

    finding: Finding


Outcome = Finding | Gap | Retraction


class Check(Struct, frozen=True, kw_only=True):
    """One kind of judgement. `run` gets the context and the findings of the checks before it."""

    subject: str  # completes "envdoctor crashed while checking ..."
    run: Callable[[Context, Sequence[Finding]], Iterable[Outcome]]
    ids: frozenset[str] = frozenset()  # of its findings, apart from those that come from rules
    root_cause: bool = False  # its findings may cause others, so they come first among those of equal importance


class Evaluation(NamedTuple):
    """What the checks came to: findings merged by cause, the most important first, and gaps."""

    findings: list[Finding]
    gaps: list[str]


def evaluate(context: Context, checks: Sequence[Check]) -> Evaluation:
    """Runs the checks in order. One that crashes is reported as `check-crashed`, and the others stand."""
    guard = CrashGuard()
    declared = ids_of(checks)
    findings: list[Finding] = []
    gaps: list[str] = []
    for check in checks:
        outcomes = guard.run(check.subject, partial(_run, check, context, tuple(findings)), ())
        retracted = [outcome.finding for outcome in outcomes if isinstance(outcome, Retraction)]
        earlier = [finding for finding in findings if finding not in retracted]
        found = [outcome for outcome in outcomes if isinstance(outcome, Finding)]
        guard.run(check.subject, partial(_require_declared, found, declared), None)
        findings = found + earlier if check.root_cause else earlier + found
        gaps += [outcome.text for outcome in outcomes if isinstance(outcome, Gap)]
    crashes = (*context.environment.crashes, *context.crashes, *guard.crashes)
    return Evaluation(merge([*findings, *(crash.finding for crash in crashes)]), gaps)


def ids_of(checks: Iterable[Check]) -> frozenset[str]:
    return frozenset(finding_id for check in checks for finding_id in check.ids)


def _run(check: Check, context: Context, earlier: Sequence[Finding]) -> list[Outcome]:
    return list(check.run(context, earlier))


def _require_declared(findings: Iterable[Finding], declared: frozenset[str]) -> None:
    """`--ignore` and its completion know only the declared ids."""
    for finding in findings:
        if not finding.from_rule and finding.id not in declared:
            raise ValueError(f"no Check lists {finding.id!r} among its ids")
