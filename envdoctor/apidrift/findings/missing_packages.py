"""One finding for a package that is absent, however many libraries import it or declare it."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from envdoctor.apidrift.model import Break
from envdoctor.installed.requirement_findings import requirement_finding
from envdoctor.libraries.layout import layout
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding
from envdoctor.model.ids import DEPENDENCY_MISSING

Judged = tuple[Finding, Break]


def with_declared_needs(judged: Iterable[Judged], environment: Environment) -> Iterator[Judged]:
    """Unmet requirements are warnings already. The one at which the job would stop becomes the error."""
    declared = {unmet.needs for unmet in environment.unmet_requirements if unmet.in_training_stack}
    absent: set[str] = set()
    for finding, first in judged:
        name = layout().distribution_of(first.provider)
        if finding.id != DEPENDENCY_MISSING:
            yield finding, first
            continue
        if name not in declared and name not in absent:
            yield finding, first
        elif name in declared and absent.isdisjoint(declared) and finding.severity == "error":
            unmet = requirement_finding(name, environment)
            evidence = (*unmet.evidence, *finding.evidence)
            yield replace(unmet, severity="error", evidence=evidence, also=(finding.id,)), first
        absent.add(name)
