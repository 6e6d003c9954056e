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

_INTERPRETER_TIMEOUT_SECONDS = 20.0


class Adviser:
    """Makes fixes safe for one environment.

    If the environment is on this machine, its variables and files are read when a fix needs them. The imports are
    lazy, so that a check with nothing to advise does not wait for them.
    """

    def __init__(
        self,
        environment: Environment,
        job: Job,
        rules: Rules,
        *,
        is_local: bool = False,
        cache: Cache = NO_CACHE,
        probes: Iterable[ProbeResult] = (),
    ) -> None:
        self._environment, self._job, self._rules, self._cache = environment, job, rules, cache
        self._local_python = environment.interpreter if is_local else None
        self._transformers_limits: dict[str, str | None] = {}
        # A probe was seen to pass with each of these changes, and they keep the driver on LD_LIBRARY_PATH.
        tried = (fix for probe in probes if probe.experiment for fix in probe.experiment.cures)
        self._proven_variables = [fix.env for fix in tried if "LD_LIBRARY_PATH" in fix.env]

    def safe_findings(self, findings: Iterable[Finding]) -> list[Finding]:
        """Returns the findings with safe fixes.

        If envdoctor crashes on a finding's fixes, they lose their commands. Only the first crash is reported.
        """
        guard = CrashGuard()
        safe = []
        for finding in findings:
            without_commands = tuple(Fix(fix.summary, set=fix.set) for fix in finding.fixes)
            fixes = guard.run("the fixes' commands", partial(self.safe_fixes, finding.fixes), without_commands)
            safe.append(replace(finding, fixes=fixes))
        if any(fix.install for finding in safe for fix in finding.fixes):
            from envdoctor.advice.installs import make_order_independent

            safe = make_order_independent(safe)
        return safe + guard.findings[:1]

    def safe_fixes(self, fixes: Iterable[Fix]) -> tuple[Fix, ...]:
        """Returns the alternatives made safe. Those that then make the same change are given once."""
        safe: list[Fix] = []
        for fix in fixes:
            fix = self._with_safe_packages(self._with_safe_variables(fix))
            if not any(_is_duplicate(fix, earlier) for earlier in safe):
                safe.append(fix)
        return tuple(safe)

    def _with_safe_variables(self, fix: Fix) -> Fix:
        """Returns the fix with safe values for its variables. One that has none is left for the summary to explain."""
        if fix.env in self._proven_variables:
            return fix
        env: dict[str, str | None] = {}
        for name, value in fix.env.items():
            # These would remove everything that is on a search path, and not only the entry at fault.
            if (name in SEARCH_PATHS and value is None) or (name, value) == ("PYTHONNOUSERSITE", "1"):
                if name in self._safe_values:
                    env[name] = self._safe_values[name] or None
            elif (name, value) == ("CUDA_VISIBLE_DEVICES", "0"):  # the job's first GPU may have another number
                env[name] = self._safe_values.get(name, value)
            else:
                env[name] = value
        return replace(fix, env=env)

    def _with_safe_packages(self, fix: Fix) -> Fix:
        """Returns the fix with safe requirements. If there are none, it becomes manual and says why."""
        if fix.manual or not (fix.install or fix.remove):
            return fix
        from envdoctor.advice.installs import safe_install
        from envdoctor.torch_builds.choice import UnsafeFix
        from envdoctor.torch_builds.fixes import NEEDS_A_GPU, installs_unusable_cuda_torch

        if installs_unusable_cuda_torch(fix, self._environment):
            return Fix(NEEDS_A_GPU)
        try:
            return safe_install(fix, self._environment, self._job, self._dependencies, self._transformers_limit)
        except UnsafeFix as reason:
            # No command will show the versions, so the summary does.
            ranges = ", ".join(text for text in fix.install if set(text) & set("<=>"))
            summary = f"{fix.summary} ({ranges})" if ranges else fix.summary
            return replace(fix, summary=f"{summary}. {reason}", manual=True)

    def _transformers_limit(self, torch: str) -> str | None:
        from envdoctor.advice.installs import first_incompatible_transformers

        if torch not in self._transformers_limits:
            self._transformers_limits[torch] = first_incompatible_transformers(torch, self._rules)
        return self._transformers_limits[torch]

    @cached_property
    def _safe_values(self) -> dict[str, str]:
        """For each variable, a value that removes only what is at fault."""
        if self._local_python is None:
            return {}
        from envdoctor.installed.interpreter.find import describe_interpreter
        from envdoctor.installed.search_paths import safe_variable_values

        try:
            return safe_variable_values(
                self._environment,
                describe_interpreter(self._local_python, time.monotonic() + _INTERPRETER_TIMEOUT_SECONDS),
            )
        except EnvdoctorError:  # the advice stands without its command
            return {}

    @cached_property
    def _dependencies(self) -> tuple[Dependency, ...]:
        """The requirements that are met, from the installed metadata or else from the record of releases."""
        environment = self._environment
        if self._local_python is not None:
            key = (self._local_python, environment.packages, environment.origins)
            try:
                return self._cache.get_or_compute("dependencies", key, tuple[Dependency, ...], self._read_dependencies)
            except EnvdoctorError:
                pass  # the interpreter has stopped answering
        from envdoctor.apidrift.record.requirements import declared_on_record

        return tuple(
            Dependency(declared.package, declared.needs, declared.specifier, declared.in_training_stack)
            for declared in declared_on_record(environment)
            if place(environment.packages.get(declared.needs), declared.specifier) is not Placement.OUTSIDE
        )

    def _read_dependencies(self) -> tuple[tuple[Dependency, ...], list[str]]:
        """Returns the requirements that are met, and the paths whose change invalidates the cached result."""
        from envdoctor.installed.interpreter.find import describe_interpreter
        from envdoctor.installed.packages import installed_packages
        from envdoctor.installed.requirements import met_requirements

        interpreter = describe_interpreter(self._local_python or "", time.monotonic() + _INTERPRETER_TIMEOUT_SECONDS)
        packages = installed_packages(interpreter)
        return met_requirements(packages, interpreter.markers), [package.dist_info for package in packages.values()]


def _is_duplicate(fix: Fix, other: Fix) -> bool:
    """Whether two fixes install the same, whatever their summaries. Other fixes have to be equal in every field."""
    if fix.install:
        return replace(fix, summary="") == replace(other, summary="")
    return fix == other
