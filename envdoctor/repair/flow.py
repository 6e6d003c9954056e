"""The whole of fix: check, plan, try the plan in an overlay, apply it."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from envdoctor.collect.interpreter import describe
from envdoctor.knowledge.loader import load_rules
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.finding import Finding
from envdoctor.model.plan import Plan, Repair
from envdoctor.model.report import Report
from envdoctor.pipeline import run_check
from envdoctor.repair import backup
from envdoctor.repair.cures import cures_of
from envdoctor.repair.describe import plan_of, plan_of_ranges
from envdoctor.repair.holdings import take_stock
from envdoctor.repair.judge import Judge, problems, same
from envdoctor.repair.overlay import build_overlay
from envdoctor.repair.resolver import Resolver, Unreachable
from envdoctor.repair.scratch import rereadable, scratch_folder
from envdoctor.repair.search import Candidate, Search
from envdoctor.repair.uv import OUT_OF_TIME, NoUv, Uv, UvFailed
from envdoctor.request import Progress, Request

_MOST_TRIALS = 5


@contextmanager
def repairing(request: Request, keep: list[str], *, verify: bool, apply: bool) -> Iterator["Repairer"]:
    if (verify or apply) and request.pastes:
        raise EnvdoctorError("--verify and --apply need the environment itself, and cannot go with --from")
    with scratch_folder() as scratch:
        yield Repairer(rereadable(request, scratch), keep, scratch, verify=verify or apply, apply=apply)


class Repairer:
    def __init__(self, request: Request, keep: list[str], scratch: Path, *, verify: bool, apply: bool) -> None:
        self._request, self._verify, self._trials = request, verify, count(1)
        self._deadline = time.monotonic() + request.timeout
        self._probing = not (request.pastes or request.no_probes)
        self._report = run_check(replace(request, no_probes=True, probes=()) if self._probing else request)
        self._rules = load_rules(request.rule_folders, request.cache)
        environment = self._report.environment
        self._python = "" if request.pastes else environment.interpreter or ""
        self._interpreter = describe(self._python, self._deadline) if self._python else None
        if apply and self._interpreter:
            backup.install_folder(self._interpreter)
        self._holdings = take_stock(environment, self._interpreter, keep)
        self._uv = Uv(self._interpreter.prefix if self._interpreter else None, scratch, self._deadline)
        self._incoming: dict[tuple[str, ...], list[str]] = {}

    def plan(self, progress: Progress) -> Repair:
        # A trial runs the probes anyway, and behind a known error they would show little.
        if self._probing and not (self._verify and any(map(self._is_sure_to_need_a_change, self._report.findings))):
            self._report = self._check(self._python, progress)
        if not problems(self._report.findings):
            return Repair(self._report, Plan(verified=self._verify and self._passes(self._report)))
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
        return Repair(self._report, self._verified(candidate, search, progress) if self._verify else plan)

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
                report = self._trial(plan, progress)
            except UvFailed as error:
                search.exclude(candidate.changes)
                tried.append(replace(plan, notes=(*plan.notes, f"The trial could not be installed: {error}")))
                continue
            left = problems(report.findings)
            gaps = [f"In the trial, {gap}." for gap in report.unchecked]
            gaps += ["No probe was run: the trial judged the installed files alone."] * (not report.probes)
            passed = self._passes(report)
            tried.append(replace(plan, verified=passed, remaining=tuple(left), notes=(*plan.notes, *gaps)))
            news = [each for each in left if not any(same(each, known) for known in candidate.problems)]
            if not any(each.severity == "error" or self._is_curable(each) for each in news):
                break
            search.learn(report, candidate.changes)
        proven = [plan for plan in tried if plan.verified]
        return replace(min(proven, key=lambda plan: len(plan.remaining)) if proven else tried[-1], trials=len(tried))

    def _trial(self, plan: Plan, progress: Progress) -> Report:
        assert self._interpreter
        number = next(self._trials)
        progress(f"Trial {number}: {' '.join((*plan.install, *(f'no {name}' for name in plan.remove)))}")
        folder = self._uv.scratch / f"trial-{number}"
        try:
            overlay = build_overlay(plan, self._python, self._interpreter, folder, self._uv)
            self._incoming[plan.install] = overlay.incoming
            return self._check(overlay.python, lambda message: progress(f"Trial {number}: {message}"))
        finally:
            shutil.rmtree(folder, ignore_errors=True)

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
            repair = self._installed(replace(plan, undo=undo), progress)
            if repair.plan.outcome == "restored":
                backup.go_back(saved)
        except BaseException:  # a signal, too, which may have cut the way back short
            backup.go_back(saved)
            announce(None)
            raise
        return repair

    def _installed(self, plan: Plan, progress: Progress) -> Repair:
        """Its outcome is `restored` where the caller has to go back."""
        try:
            progress("Installing")
            self._uv.uninstall(self._python, plan.remove)
            self._uv.install(self._python, plan.install, plan.index_url)
            report = self._check(self._python, progress)
            if self._passes(report):
                return Repair(report, replace(plan, outcome="applied", remaining=tuple(problems(report.findings))))
            errors = [each.title for each in report.findings if each.severity == "error"]
            failure = f"The check failed after installing: {'; '.join(errors or report.unchecked)}"
        except (UvFailed, EnvdoctorError) as error:
            failure = f"Installing failed: {error}"
        return Repair(self._report, replace(plan, outcome="restored", undo=(), notes=(*plan.notes, failure)))

    def _check(self, python: str, progress: Progress) -> Report:
        left = max(self._deadline - time.monotonic(), 1.0)
        return run_check(replace(self._request, python=python, timeout=left), progress)

    def _is_curable(self, finding: Finding) -> bool:
        return any(cures_of(finding, self._holdings))

    def _is_sure_to_need_a_change(self, finding: Finding) -> bool:
        a_probe_may_clear_it = finding.id in self._rules and self._rules[finding.id].settled_by_probe
        return finding.severity == "error" and self._is_curable(finding) and not a_probe_may_clear_it

    def _passes(self, report: Report) -> bool:
        """No probe hangs, and no error is left but old ones that only a setting or an administrator can cure."""
        apart = [each for each in self._report.findings if each.fixes and not self._is_curable(each)]
        errors = [each for each in report.findings if each.severity == "error"]
        hangs = any(probe.status == "timeout" for probe in report.probes)
        return not hangs and all(any(same(error, each) for each in apart) for error in errors)
