"""What would be found in an environment that had other versions, without installing them."""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from envdoctor.compatibility import check_compatibility
from envdoctor.diagnose import verdict
from envdoctor.gather import gather
from envdoctor.knowledge.cache import NO_CACHE
from envdoctor.knowledge.hardware import build_tagged
from envdoctor.knowledge.rule import Rules
from envdoctor.model.api import Script
from envdoctor.model.finding import Finding
from envdoctor.model.report import Report, job_of
from envdoctor.request import Request

Changes = Mapping[str, str | None]


def changed(packages: Mapping[str, str], changes: Changes) -> dict[str, str]:
    return {name: version for name, version in {**packages, **changes}.items() if version}


def problems(findings: tuple[Finding, ...] | list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity != "info"]


def same(one: Finding, other: Finding) -> bool:
    return (one.id, one.title) == (other.id, other.title)


class Judge:
    def __init__(self, report: Report, rules: Rules, request: Request, deadline: float) -> None:
        self._rules, self._ignored = rules, request.ignored
        self._job = job_of(report)
        self._scripts: Sequence[Script] = ()
        if request.job_files or request.command:  # a report does not hold what the job's own code needs
            gathered = gather(request, rules, deadline, lambda _: None)
            self._job, self._scripts = gathered.job, gathered.scripts
        # What was read from the installed files says nothing of other releases.
        self._environment = replace(
            report.environment, unmet_requirements=(), binary_faults=None, damage=(), bitsandbytes_cuda=None
        )
        self._verdicts: dict[frozenset[tuple[str, str | None]], list[Finding]] = {}
        # The real check knows better where a probe or the installed source has cleared what the record foresees.
        real = {name for finding in problems(report.findings) for name in (finding.id, *finding.also)}
        self._cleared = [finding for finding in self._foreseen({}) if finding.id not in real]

    def __call__(self, changes: Changes) -> list[Finding]:
        return [found for found in self._foreseen(changes) if not any(same(found, each) for each in self._cleared)]

    def _foreseen(self, changes: Changes) -> list[Finding]:
        key = frozenset(changes.items())
        if key not in self._verdicts:
            before = self._environment
            environment = replace(
                before,
                packages=changed(before.packages, changes),
                origins={name: origin for name, origin in before.origins.items() if name not in changes},
                torch_build=build_tagged(changes["torch"]) if "torch" in changes else before.torch_build,
            )
            computed = check_compatibility(
                environment, self._job, self._scripts, self._rules, NO_CACHE, math.inf, live=False
            )
            findings = verdict.all_findings(self._rules, environment, self._job, [], False, computed.findings)
            self._verdicts[key] = problems(verdict.without_ignored(findings, self._ignored))
        return self._verdicts[key]
