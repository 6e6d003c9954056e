"""The change of packages that cures an environment, and what came of trying it."""

from typing import Literal

from msgspec import Struct

from envdoctor.model.finding import Finding, Fix
from envdoctor.model.report import Report


class Change(Struct, frozen=True):
    package: str
    before: str | None  # None: absent, or not in the paste
    after: str | None  # None: removed. A range where the plan is unresolved
    why: tuple[str, ...] = ()

    @property
    def is_reinstall(self) -> bool:
        """The index may know the installed build without its local tag."""
        return self.before is not None and self.after in (self.before, self.before.partition("+")[0])


class Plan(Struct, frozen=True, kw_only=True):
    """Its fields are the keys of `plan` in fix's JSON."""

    install: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    verified: bool = False
    trials: int = 0  # overlays that were tried
    resolved: bool = True  # False: no index was in reach, and `install` holds ranges
    index_url: str | None = None  # where torch's build is, beside the user's own indexes
    changes: tuple[Change, ...] = ()
    as_fix: Fix | None = None  # where `install` is no whole resolution: the same, with what holds the rest still
    manual: tuple[Fix, ...] = ()  # settings that go with the changes
    remaining: tuple[Finding, ...] = ()  # errors and warnings that the changes do not cure
    conflicts: tuple[str, ...] = ()  # why some of those have no cure
    notes: tuple[str, ...] = ()
    outcome: Literal["planned", "declined", "applied", "restored"] = "planned"
    undo: tuple[str, ...] = ()  # the command that goes back, once applied


class Repair(Struct, frozen=True):
    report: Report  # of the environment as it is now
    plan: Plan

    def exit_status(self, fail_on: str) -> int:
        return 1 if self.plan.outcome == "restored" else self.report.exit_status(fail_on)
