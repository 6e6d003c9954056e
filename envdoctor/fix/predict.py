"""What would be found in an environment that had other versions, without installing them."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from envdoctor.apidrift.model import Script
from envdoctor.facts import FACTS
from envdoctor.frameworks import PUBLIC_FRAMEWORKS
from envdoctor.hardware.tables import build_tagged
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding
from envdoctor.model.ignoring import without_ignored
from envdoctor.model.job import Job
from envdoctor.model.report import Report, job_of
from envdoctor.model.rule import Rules
from envdoctor.model.source import Source
from envdoctor.pipeline.gather import gather_facts
from envdoctor.pipeline.recorded import findings_of_versions
from envdoctor.pipeline.request import Request

Changes = Mapping[str, str | None]


def changed(packages: Mapping[str, str], changes: Changes) -> dict[str, str]:
    return {name: version for name, version in {**packages, **changes}.items() if version}


def problems(findings: tuple[Finding, ...] | list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity != "info"]


def same(one: Finding, other: Finding) -> bool:
    return one.identity == other.identity


def _is_error_in(finding: Finding, findings: Sequence[Finding]) -> bool:
    return any(same(finding, each) and each.severity == "error" for each in findings)


def _other_jobs(environment: Environment) -> list[Job]:
    """One for each installed framework, and for each of TRL's trainers, which it imports only when asked."""
    installed = [framework.name for framework in PUBLIC_FRAMEWORKS if framework.package in environment.packages]
    jobs = [{"framework": name} for name in installed if name != "trl"]
    if "trl" in installed:
        jobs += [{"framework": "trl", "trainer": trainer} for trainer in FACTS["trainer"].choices]
    return [Job.stated_by(Source("other", "other jobs in this environment"), facts) for facts in jobs]


class Judge:
    def __init__(self, report: Report, rules: Rules, request: Request, deadline: float) -> None:
        self._rules, self._ignored = rules, request.ignored
        self._job = job_of(report)
        self._scripts: Sequence[Script] = ()
        if request.job_files or request.command:  # a report does not hold what the job's own code needs
            gathered = gather_facts(request, rules, deadline, lambda _: None)
            self._job, self._scripts = gathered.context.job, gathered.scripts
        # What was read from the installed files says nothing of other releases.
        self._environment = replace(
            report.environment, unmet_requirements=(), binary_faults=None, damage=(), bitsandbytes_cuda=None
        )
        self._verdicts: dict[frozenset[tuple[str, str | None]], list[Finding]] = {}
        # A job that fails today for a reason of its own has nothing to lose.
        own = problems(report.findings)
        others = _other_jobs(report.environment)
        self._working_jobs = [
            job for job in others if all(_is_error_in(each, own) for each in self._errors_of(job, {}))
        ]
        # The real check knows better where a probe or the installed source has cleared what the record foresees.
        real = {name for finding in own for name in (finding.id, *finding.also)}
        self._cleared = [finding for finding in self._foreseen({}) if finding.id not in real]

    def __call__(self, changes: Changes) -> list[Finding]:
        return [found for found in self._foreseen(changes) if not any(same(found, each) for each in self._cleared)]

    def new_hazards(self, changes: Changes) -> list[Finding]:
        """The errors that these changes would bring to other jobs in the environment."""
        before, after = (findings_of_versions(self._with(each), Job(), (), self._rules) for each in ({}, changes))
        known = {each.id for each in (*before, *self(changes))}
        return [
            each
            for each in without_ignored(after, self._ignored)
            if each.id not in known and each.id in self._rules and self._rules[each.id].severity == "error"
        ]

    def _foreseen(self, changes: Changes) -> list[Finding]:
        key = frozenset(changes.items())
        if key not in self._verdicts:
            findings = findings_of_versions(self._with(changes), self._job, self._scripts, self._rules)
            found = problems(without_ignored(findings, self._ignored))
            for error in (each for job in self._working_jobs for each in self._errors_of(job, changes)):
                if not _is_error_in(error, found):
                    found = [error, *(each for each in found if not same(error, each))]
            self._verdicts[key] = found
        return self._verdicts[key]

    def _errors_of(self, other_job: Job, changes: Changes) -> list[Finding]:
        """What this job imports says nothing about another."""
        environment = replace(self._with(changes), imported=None, script_imports=(), not_imported=(), maybe_imported=())
        findings = findings_of_versions(environment, other_job, (), self._rules)
        return [each for each in without_ignored(findings, self._ignored) if each.severity == "error"]

    def _with(self, changes: Changes) -> Environment:
        before = self._environment
        return replace(
            before,
            packages=changed(before.packages, changes),
            origins={name: origin for name, origin in before.origins.items() if name not in changes},
            torch_build=build_tagged(changes["torch"]) if "torch" in changes else before.torch_build,
        )
