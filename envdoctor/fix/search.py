"""Best-first search through the findings' alternative fixes for the smallest change that leaves nothing wrong."""

import heapq
import time
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from envdoctor.fix.candidates import Cure, cures_of, objection
from envdoctor.fix.installed_packages import Holdings, goes_with_torch
from envdoctor.fix.observed_failures import Lesson, lessons_from
from envdoctor.fix.predict import Changes, Judge, changed, same
from envdoctor.fix.resolver import Collision, NotOnOffer, Resolver, Solution
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.finding import Finding, Fix, importance
from envdoctor.model.report import Report
from envdoctor.model.versions import parse_version

_MOST_RESOLUTIONS = 60  # in one search
_PER_PROBLEM = 0.05  # little, since a package that moves anyway may cure it at no cost


class Choice(NamedTuple):
    finding: Finding
    fix: Fix
    cure: Cure


class Candidate(NamedTuple):
    choices: tuple[Choice, ...]
    solution: Solution
    problems: list[Finding]  # what would still be wrong

    @property
    def changes(self) -> Changes:
        return self.solution.changes


def is_worth_a_change(finding: Finding) -> bool:
    return finding.severity == "error" or finding.certainty != "likely"


def size(changes: Changes, holdings: Holdings) -> float:
    """Fewest packages, then upgrades before downgrades before removals, then the smallest steps."""
    total = 0.0
    for name, version in changes.items():
        before, after = holdings.version(name), parse_version(version)
        weight = 1.0 if name in (*packages_with(Trait.STACK), "numpy") else 0.4
        total += weight + 2 * (name in holdings.environment.origins) + 3 * (after is None)
        if before and after:
            steps = 30 if before.major != after.major else abs(before.minor - after.minor)
            total += weight * (0.5 * (after < before) + min(steps, 30) / 100)
    return total


class Search:
    def __init__(self, report: Report, holdings: Holdings, judge: Judge, resolver: Resolver, *, guess: bool) -> None:
        self._holdings, self._judge, self._resolver, self._guess = holdings, judge, resolver, guess
        self._lessons: list[Lesson] = []
        self._tried: list[Changes] = []
        self._solutions: dict[frozenset[Cure], Solution | Collision] = {}
        self.obstacles: list[tuple[Finding, str]] = []
        self.not_on_offer: str | None = None
        self.learn(report, {})

    def learn(self, report: Report, changes: Changes) -> None:
        """From a real check of these changes, which are then not proposed again."""
        self._lessons += lessons_from(report, changes, self._judge(changes), self._holdings, guess=self._guess)
        self._tried.append(changes)

    def exclude(self, changes: Changes) -> None:
        self._tried.append(changes)

    def best(self, deadline: float) -> Candidate:
        """The untouched environment, if nothing improves on it."""
        best = start = self._candidate((), Solution({}, {}))
        order, limit = count(), len(self._solutions) + _MOST_RESOLUTIONS
        queue: list[tuple[tuple[float, ...], int, Candidate, tuple[Finding, ...]]] = [((), 0, start, ())]
        while queue:
            _, _, candidate, given_up = heapq.heappop(queue)
            pending = self._pending(candidate, given_up)
            if not pending and self._is_acceptable(candidate, start):
                return min(best, candidate, key=lambda each: self._rank(each, each.problems))
            in_budget = len(self._solutions) < limit and time.monotonic() < deadline
            if not (pending and in_budget):
                continue
            children = [(child, given_up) for child in self._children(candidate, pending[0])]
            for child, lost in (*children, (candidate, (*given_up, pending[0]))):
                heapq.heappush(queue, (self._prospect(child, lost), next(order), child, lost))
                if self._is_acceptable(child, start):
                    best = min(best, child, key=lambda each: self._rank(each, each.problems))
        return best

    def _pending(self, candidate: Candidate, given_up: tuple[Finding, ...]) -> list[Finding]:
        return [
            finding
            for finding in candidate.problems
            if is_worth_a_change(finding) and not any(same(finding, each) for each in given_up)
            if any(cures_of(finding, self._holdings))
        ]

    def _prospect(self, candidate: Candidate, given_up: tuple[Finding, ...]) -> tuple[float, ...]:
        """The best rank that further cures could reach. What is only dragged along now may then stay after all."""
        pending = self._pending(candidate, given_up)
        rank = self._rank(candidate, [each for each in candidate.problems if each not in pending])
        if not pending:
            return rank
        asked = {name for choice in candidate.choices for name in choice.cure.names}
        sure = {name: version for name, version in candidate.changes.items() if name in asked}
        return *rank[:-1], size(sure, self._holdings) + _PER_PROBLEM * len(pending)

    def _rank(self, candidate: Candidate, left: list[Finding]) -> tuple[float, ...]:
        """torch moves for an error, never for a warning."""
        errors = sum(finding.severity == "error" for finding in left)
        warnings = sum(is_worth_a_change(finding) for finding in left) - errors
        moved = [name for name, version in candidate.changes.items() if version and goes_with_torch(name)]
        return errors, "torch" in moved, warnings, bool(moved), size(candidate.changes, self._holdings)

    def _is_acceptable(self, candidate: Candidate, start: Candidate) -> bool:
        """It raises no new error, and has not been tried."""
        errors = (finding for finding in candidate.problems if finding.severity == "error")
        is_new = candidate is start or candidate.changes not in self._tried
        return is_new and all(any(same(error, old) for old in start.problems) for error in errors)

    def _children(self, parent: Candidate, finding: Finding) -> Iterator[Candidate]:
        chosen = [choice.cure for choice in parent.choices]
        packages = changed(self._holdings.environment.packages, parent.changes)
        for fix, cure in cures_of(finding, self._holdings):
            if cure in chosen or cure.holds_in(packages):
                continue
            outcome = objection(cure, self._holdings) or self._solve([*chosen, cure])
            if not isinstance(outcome, Solution):
                with_others = f" (beside {', '.join(map(str, chosen))})" if chosen else ""
                self.obstacles.append((finding, f"{cure}{with_others}: {outcome}"))
            elif outcome.changes != parent.changes:
                yield self._candidate((*parent.choices, Choice(finding, fix, cure)), outcome)

    def _solve(self, cures: list[Cure]) -> Solution | Collision:
        key = frozenset(cures)
        if key not in self._solutions:
            try:
                self._solutions[key] = self._resolver.solve(cures)
            except Collision as error:
                self._solutions[key] = error
                if isinstance(error, NotOnOffer):
                    self.not_on_offer = self.not_on_offer or str(error)
        return self._solutions[key]

    def _candidate(self, choices: tuple[Choice, ...], solution: Solution) -> Candidate:
        chosen = [choice.cure for choice in choices]
        open_ones = [each.finding for each in self._lessons if each.is_open(solution.changes, chosen, self._holdings)]
        found: list[Finding] = []
        for finding in (*open_ones, *self._judge(solution.changes)):
            if not any(same(finding, each) for each in found):
                found.append(finding)
        return Candidate(choices, solution, sorted(found, key=importance))
