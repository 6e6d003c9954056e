"""The whole of fix: check, plan, try the plan in an overlay, apply it."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from envdoctor.advice.adviser import Adviser
from envdoctor.fix import backup
from envdoctor.fix.candidates import cures_of
from envdoctor.fix.describe import hazard_note, plan_of, plan_of_ranges
from envdoctor.fix.installed_packages import take_stock
from envdoctor.fix.overlay import build_overlay
from envdoctor.fix.predict import Judge, problems, same
from envdoctor.fix.resolver import Resolver, Unreachable
from envdoctor.fix.search import Candidate, Search
from envdoctor.fix.uv import OUT_OF_TIME, NoUv, Uv, UvFailed
from envdoctor.fix.workspace import rereadable, scratch_folder
from envdoctor.installed.interpreter.find import describe
from envdoctor.model.crash import crash_gaps
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.plan import Plan, Repair
from envdoctor.model.report import Report, job_of
from envdoctor.pipeline.flow import run_check
from envdoctor.pipeline.request import Progress, Request
from envdoctor.rulebook.loader import load_rules

_MOST_TRIALS = 5


@contextmanager
def repairing(
    request: Request, keep: list[str], *, verify: bool, apply: bool, on_waiting: Progress = lambda _: None
) -> Iterator["Repairer"]:
    """With `apply` the environment is locked throughout, so that the plan is still true when it is carried out."""
    if (verify or apply) and request.pastes:
        raise EnvdoctorError("--verify and --apply need the environment itself, and cannot go with --from")
    with scratch_folder() as scratch, ExitStack() as stack:
        request = rereadable(request, scratch)
        if apply:
            deadline = time.monotonic() + request.timeout
            python = _interpreter_of(run_check(replace(request, no_probes=True, probes=())))
            site = backup.install_folder(describe(python, deadline))
            stack.enter_context(backup.exclusively(site, deadline, on_waiting))
        yield Repairer(request, keep, scratch, verify=verify or apply)


class Repairer:
    def __init__(self, request: Request, keep: list[str], scratch: Path, *, verify: bool) -> None:
        self._request, self._verify, self._trials = request, verify, count(1)
        self._deadline = time.monotonic() + request.timeout
        self._probing = not (request.pastes or request.no_probes)
        self._report = run_check(replace(request, no_probes=True, probes=()) if self._probing else request)
        self._rules = load_rules(request.rule_folders, request.cache)
        environment = self._report.environment
        self._python = "" if request.pastes else _interpreter_of(self._report)
        self._interpreter = describe(self._python, self._deadline) if self._python else None
        self._holdings = take_stock(environment, self._interpreter, keep)
        self._uv = Uv(self._interpreter.prefix if self._interpreter else None, scratch, self._deadline)
        self._incoming: dict[tuple[str, ...], list[str]] = {}
        self._stack_today: Report | None = None

    def plan(self, progress: Progress) -> Repair:
        repair = self._planned(progress)
        plan, environment = repair.plan, repair.report.environment
        adviser = Adviser(
            environment, job_of(repair.report), self._rules, here=bool(self._python), probes=repair.report.probes
        )
        if plan.changes and not (plan.resolved and environment.packages_complete):
            again = any(change.is_reinstall for change in plan.changes)
            fix = Fix("Carry out the plan", plan.install, plan.remove, reinstall=again, index_url=plan.index_url)
            plan = replace(plan, as_fix=adviser.fixes([fix])[0])
        plan = replace(plan, manual=adviser.fixes(plan.manual), remaining=tuple(adviser.findings(plan.remaining)))
        return replace(repair, plan=plan)

    def _planned(self, progress: Progress) -> Repair:
        # A trial runs the probes anyway, and behind a known error they would show little.
        if self._probing and not (self._verify and any(map(self._is_sure_to_need_a_change, self._report.findings))):
            self._report = self._check(self._python, progress)
        if not problems(self._report.findings):
            return Repair(self._report, Plan(verified=self._verify and _passes(self._report)))
        progress("Looking for the smallest change")
        judge = Judge(self._report, self._rules, self._request, self._deadline)
        resolver = Resolver(self._holdings, self._uv)
        search = Search(self._report, self._holdings, judge, resolver, guess=self._verify)
        found = problems(self._report.findings)
        try:
            candidate = search.best(self._deadline)
        except (NoUv, Unreachable) as error:
            if self._verify and isinstance(error, NoUv):
                raise
            return Repair(self._report, plan_of_ranges(found, self._holdings, str(error)))
        plan = plan_of(candidate, search.obstacles, self._holdings, self._report.findings)
        if not candidate.changes:
            reason = search.not_on_offer or (OUT_OF_TIME if time.monotonic() > self._deadline else None)
            ranges = plan_of_ranges(found, self._holdings, reason) if reason else None
            unresolved = ranges if ranges and ranges.changes else None
            return Repair(self._report, unresolved or replace(plan, remaining=tuple(found)))
        plan = self._verified(candidate, search, progress) if self._verify else plan
        hazards = judge.new_hazards({change.package: change.after for change in plan.changes})
        return Repair(self._report, replace(plan, notes=(*plan.notes, *map(hazard_note, hazards))))

    def _verified(self, candidate: Candidate, search: Search, progress: Progress) -> Plan:
        """The best plan that a trial bears out, or else the last that was tried."""
        tried: list[Plan] = []
        while len(tried) < _MOST_TRIALS:
            try:
                candidate = search.best(self._deadline) if tried else candidate
            except Unreachable:
                break
            if not candidate.changes or (tried and time.monotonic() > self._deadline):
                break
            plan = plan_of(candidate, search.obstacles, self._holdings, self._report.findings)
            try:
                report, broken = self._trial(plan, progress)
            except UvFailed as error:
                search.exclude(candidate.changes)
                tried.append(replace(plan, notes=(*plan.notes, f"The trial could not be installed: {error}")))
                continue
            left = problems(report.findings)
            gaps = [f"In the trial, {gap}." for gap in report.unchecked]
            if not report.probes:
                gaps.append("No probe was run: the trial judged the installed files alone.")
            gaps += [f"The plan breaks what works today: the {name} probe no longer passes." for name in broken]
            # A check that runs out of time has not looked for every error.
            passed = _passes(report) and not broken and time.monotonic() < self._deadline
            tried.append(replace(plan, verified=passed, remaining=tuple(left), notes=(*plan.notes, *gaps)))
            news = [each for each in left if not any(same(each, known) for known in candidate.problems)]
            if not broken and not any(each.severity == "error" or self._is_curable(each) for each in news):
                break
            search.learn(report, candidate.changes)
        proven = [plan for plan in tried if plan.verified]
        return replace(min(proven, key=lambda plan: len(plan.remaining)) if proven else tried[-1], trials=len(tried))

    def _trial(self, plan: Plan, progress: Progress) -> tuple[Report, list[str]]:
        """The check of an overlay with the plan carried out, and the probes that pass only without the plan."""
        assert self._interpreter
        number = next(self._trials)
        progress(f"Trial {number}: {' '.join((*plan.install, *(f'no {name}' for name in plan.remove)))}")
        folder = self._uv.scratch / f"trial-{number}"
        try:
            overlay = build_overlay(plan, self._python, self._interpreter, folder, self._uv)
            self._incoming[plan.install] = overlay.incoming
            report = self._check(overlay.python, in_trial := lambda message: progress(f"Trial {number}: {message}"))
            if not (self._probing and _passes(report)):
                return report, []
            return self._with_regressions(report, overlay.python, in_trial)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _with_regressions(self, report: Report, python: str, progress: Progress) -> tuple[Report, list[str]]:
        """Probe the whole stack, since other jobs share it. What the plan has broken there counts as an error."""
        after = self._check(python, progress, with_job=False) if report.job else report
        if all(probe.status == "passed" for probe in after.probes):
            return report, []
        before = self._stack_today = self._stack_today or self._check(self._python, progress, with_job=False)
        passing = {probe.name for probe in before.probes if probe.status == "passed"}
        # On a login node, a probe that now needs a GPU says nothing against the compute nodes.
        on_login_node = after.environment.backend == "cuda" and not after.environment.gpus
        harmless = ("passed", "skipped") if on_login_node else ("passed",)
        broken = list(dict.fromkeys(p.name for p in after.probes if p.status not in harmless and p.name in passing))
        new = [each for each in problems(after.findings) if not any(same(each, old) for old in before.findings)]
        errors = [replace(each, severity="error") for each in new if broken and each.certainty == "confirmed"]
        others = [each for each in report.findings if not any(same(each, error) for error in errors)]
        return replace(report, findings=(*errors, *others), probes=(*report.probes, *after.probes)), broken

    def refuse_foreign_packages(self, plan: Plan) -> None:
        assert self._interpreter
        backup.refuse_foreign_packages(plan, self._holdings, self._interpreter)

    def apply(self, plan: Plan, progress: Progress, announce: backup.Announce) -> Repair:
        assert self._interpreter and plan.verified
        self._deadline = self._uv.deadline = time.monotonic() + self._request.timeout  # the question took its time
        saved = backup.save(plan, self._incoming[plan.install], self._interpreter)
        undo = (self._python, "-I", "-S", str(saved / "restore.py"))
        try:
            announce(undo)
            repair = self._installed(replace(plan, undo=undo), saved, progress)
            if repair.plan.outcome == "restored":
                backup.go_back(saved)
        except BaseException:  # a signal, too, which may have cut the way back short
            backup.go_back(saved)
            announce(None)
            raise
        return repair

    def _installed(self, plan: Plan, saved: Path, progress: Progress) -> Repair:
        """Its outcome is `restored` where the caller has to go back."""
        try:
            progress("Installing")
            self._uv.uninstall(self._python, plan.remove)
            self._uv.install(self._python, plan.install, plan.index_url)
            backup.record_installed(saved)
            report = self._check(self._python, progress)
            if _passes(report):
                return Repair(report, replace(plan, outcome="applied", remaining=tuple(problems(report.findings))))
            errors = [each.title for each in report.findings if each.severity == "error"]
            failure = f"The check failed after installing: {'; '.join(errors or report.unchecked)}"
        except (UvFailed, EnvdoctorError) as error:
            failure = f"Installing failed: {error}"
        return Repair(self._report, replace(plan, outcome="restored", undo=(), notes=(*plan.notes, failure)))

    def _check(self, python: str, progress: Progress, *, with_job: bool = True) -> Report:
        left = max(self._deadline - time.monotonic(), 1.0)
        request = self._request if with_job else replace(self._request, job_files=(), command=(), settings=())
        return run_check(replace(request, python=python, timeout=left), progress)

    def _is_curable(self, finding: Finding) -> bool:
        return any(cures_of(finding, self._holdings))

    def _is_sure_to_need_a_change(self, finding: Finding) -> bool:
        a_probe_may_clear_it = finding.id in self._rules and self._rules[finding.id].settled_by_probe
        return finding.severity == "error" and self._is_curable(finding) and not a_probe_may_clear_it


def _interpreter_of(report: Report) -> str:
    if report.environment.interpreter is None:
        raise EnvdoctorError(f"there is no environment to fix: {'; '.join(report.unchecked)}")
    return report.environment.interpreter


def _passes(report: Report) -> bool:
    """No error is left, no probe hangs, and none of envdoctor's own checks has crashed."""
    hangs = any(probe.status == "timeout" for probe in report.probes)
    return report.verdict != "broken" and not hangs and not crash_gaps(list(report.findings))
