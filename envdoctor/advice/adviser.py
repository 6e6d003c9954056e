"""The last step before fixes are shown: each is rewritten so that following it breaks nothing that works."""

import time
from collections.abc import Iterable
from functools import cached_property, partial

from msgspec.structs import replace

from envdoctor.model.crash import CrashGuard
from envdoctor.model.environment import Dependency, Environment
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.finding import SEARCH_PATHS, Finding, Fix
from envdoctor.model.job import Job
from envdoctor.model.probe import ProbeResult
from envdoctor.model.rule import Rules
from envdoctor.model.versions import Placement, place
from envdoctor.runtime.cache import NO_CACHE, Cache

_DESCRIBE_SECONDS = 20.0


class Adviser:
    """Makes fixes safe for one environment. If that is `here`, its variables and files are read when a fix needs them.

    The imports are lazy, so that a check with nothing to advise does not wait for them.
    """

    def __init__(
        self,
        environment: Environment,
        job: Job,
        rules: Rules,
        *,
        here: bool = False,
        cache: Cache = NO_CACHE,
        probes: Iterable[ProbeResult] = (),
    ) -> None:
        self._environment, self._job, self._rules, self._cache = environment, job, rules, cache
        self._python = environment.interpreter if here else None
        self._limits: dict[str, str | None] = {}
        # An experiment changes LD_LIBRARY_PATH only in ways that keep the driver, and has seen its change cure.
        cures = (cure for probe in probes if probe.experiment for cure in probe.experiment.cures)
        self._proven = [cure for cure in cures if "LD_LIBRARY_PATH" in cure.env]

    def findings(self, findings: Iterable[Finding]) -> list[Finding]:
        """A fault in this step costs a finding its commands, and is reported once."""
        guard = CrashGuard()
        safe = []
        for finding in findings:
            without_commands = tuple(Fix(fix.summary, set=fix.set) for fix in finding.fixes)
            fixes = guard.run("the fixes' commands", partial(self.fixes, finding.fixes), without_commands)
            safe.append(replace(finding, fixes=fixes))
        if any(fix.install for each in safe for fix in each.fixes):
            from envdoctor.advice.installs import in_any_order

            safe = in_any_order(safe)
        return safe + guard.findings[:1]

    def fixes(self, fixes: Iterable[Fix]) -> tuple[Fix, ...]:
        """The same alternatives, each made safe. Those that come to the same change are given once."""
        safe: list[Fix] = []
        for fix in fixes:
            fix = self._with_safe_packages(self._with_safe_variables(fix))
            if not any(fix == (replace(each, summary=fix.summary) if fix.install else each) for each in safe):
                safe.append(fix)
        return tuple(safe)

    def _with_safe_variables(self, fix: Fix) -> Fix:
        """A variable that has no safe value is left to the summary's words."""
        if fix in self._proven:
            return fix
        env: dict[str, str | None] = {}
        for name, value in fix.env.items():
            # These would take away all that a path holds, and not only what is at fault.
            if (name in SEARCH_PATHS and value is None) or (name, value) == ("PYTHONNOUSERSITE", "1"):
                if name in self._safe_values:
                    env[name] = self._safe_values[name] or None
            elif (name, value) == ("CUDA_VISIBLE_DEVICES", "0"):
                env[name] = self._safe_values.get(name, value)
            else:
                env[name] = value
        return replace(fix, env=env)

    def _with_safe_packages(self, fix: Fix) -> Fix:
        if fix.manual or not (fix.install or fix.remove):
            return fix
        from envdoctor.advice.installs import safe_install
        from envdoctor.torch_builds.choice import UnsafeFix
        from envdoctor.torch_builds.fixes import NEEDS_A_GPU, asks_for_cuda_in_vain

        if asks_for_cuda_in_vain(fix, self._environment):
            return Fix(NEEDS_A_GPU)
        try:
            return safe_install(fix, self._environment, self._job, self._dependencies, self._transformers_limit)
        except UnsafeFix as reason:
            ranges = ", ".join(text for text in fix.install if set(text) & set("<=>"))
            summary = f"{fix.summary} ({ranges})" if ranges and ranges not in fix.summary else fix.summary
            return replace(fix, summary=f"{summary}. {reason}", manual=True)

    def _transformers_limit(self, torch: str) -> str | None:
        from envdoctor.advice.installs import first_transformers_to_refuse

        if torch not in self._limits:
            self._limits[torch] = first_transformers_to_refuse(torch, self._rules)
        return self._limits[torch]

    @cached_property
    def _safe_values(self) -> dict[str, str]:
        if self._python is None:
            return {}
        from envdoctor.installed.interpreter.find import describe
        from envdoctor.installed.search_paths import safe_values

        try:
            return safe_values(self._environment, describe(self._python, time.monotonic() + _DESCRIBE_SECONDS))
        except EnvdoctorError:  # the advice stands without its command
            return {}

    @cached_property
    def _dependencies(self) -> tuple[Dependency, ...]:
        """From the installed metadata, or else from the record of releases."""
        environment = self._environment
        if self._python is not None:
            key = (self._python, environment.packages, environment.origins)
            try:
                return self._cache.get_or_compute("dependencies", key, tuple[Dependency, ...], self._read_dependencies)
            except EnvdoctorError:
                pass  # the interpreter has stopped answering
        from envdoctor.apidrift.findings.recorded_requirements import declared_on_record

        return tuple(
            Dependency(each.package, each.needs, each.specifier, each.in_training_stack)
            for each in declared_on_record(environment)
            if place(environment.packages.get(each.needs), each.specifier) is not Placement.OUTSIDE
        )

    def _read_dependencies(self) -> tuple[tuple[Dependency, ...], list[str]]:
        from envdoctor.installed.interpreter.find import describe
        from envdoctor.installed.packages import installed_packages
        from envdoctor.installed.requirements import met_requirements

        interpreter = describe(self._python or "", time.monotonic() + _DESCRIBE_SECONDS)
        packages = installed_packages(interpreter)
        return met_requirements(packages, interpreter.markers), [each.info for each in packages.values()]
