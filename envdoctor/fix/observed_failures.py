"""What only a real check shows, and so has to be remembered while other versions are weighed."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.fix.candidates import Cure, cures_of, is_met
from envdoctor.fix.installed_packages import Holdings
from envdoctor.fix.predict import Changes, changed, problems, same
from envdoctor.libraries.table import Trait, packages_with
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.ids import UNMET_REQUIREMENT
from envdoctor.model.report import Report

_SUSPECTS = packages_with(Trait.SUSPECT_IN_FAILURES)


class Lesson(NamedTuple):
    finding: Finding
    cures: tuple[Cure, ...]
    given: Changes  # it is known only of plans with these changes
    ends_with: Changes  # and of none that changes all of these packages from the versions here

    def is_open(self, changes: Changes, chosen: Collection[Cure], holdings: Holdings) -> bool:
        if any(changes.get(name, "") != version for name, version in self.given.items()):
            return False
        packages = changed(holdings.environment.packages, changes)
        if self.ends_with and all(packages.get(name) != version for name, version in self.ends_with.items()):
            return False
        return not any(cure in chosen or cure.holds_in(packages) for cure in self.cures)


def lessons_from(
    report: Report, changes: Changes, foreseen: list[Finding], holdings: Holdings, *, guess: bool
) -> Iterator[Lesson]:
    """From the check of an environment with these changes. Guess only where the guess will be tried."""
    packages = report.environment.packages
    for finding in problems(report.findings):
        if any(same(finding, each) and finding.severity == each.severity for each in foreseen):
            continue
        culprits = _in_traceback(finding, report)
        if guess and finding.severity == "error" and not finding.fixes:
            finding = replace(finding, fixes=tuple(_guesses(culprits, holdings)))
        cures = tuple(cure for _, cure in cures_of(finding, holdings) if not cure.holds_in(packages))
        involved = {*culprits, *(name for cure in cures for name in cure.names)}
        given = {name: version for name, version in changes.items() if name in involved or not cures}
        yield Lesson(finding, cures, given, {name: packages.get(name) for name in _owners(finding, cures, report)})


def _owners(finding: Finding, cures: tuple[Cure, ...], report: Report) -> set[str]:
    """Another release brings its own requirements, and whole files."""
    if finding.id == UNMET_REQUIREMENT:
        needed = {name for cure in cures for name in cure.names}
        unmet = report.environment.unmet_requirements
        return {each.package for each in unmet if each.in_training_stack and each.needs in needed}
    installed = report.environment.packages
    again = (each for cure in cures if cure.reinstall for each in cure.wanted)
    return {each.name for each in again if is_met(each, installed.get(each.name))}


def _in_traceback(finding: Finding, report: Report) -> list[str]:
    """The training libraries that the failure passed through, the innermost first."""
    failures = [probe.failure for probe in report.probes if probe.failure and probe.name in finding.probes]
    frames = [frame for failure in failures for link in failure.chain() for frame in link.frames]
    return list(dict.fromkeys(name for f in reversed(frames) if (name := f.file.partition("/")[0]) in _SUSPECTS))


def _guesses(culprits: list[str], holdings: Holdings) -> Iterator[Fix]:
    """With no known cause, the newest releases are the likeliest to suit each other."""
    free = [name for name in _SUSPECTS if name in holdings.packages and name not in holdings.kept]
    yield from (Fix(f"Try the newest {name}", install=(name,)) for name in culprits[:2] if name in free)
    if culprits and len(free) > 1:
        yield Fix("Try the newest of all the training libraries", install=tuple(free))
