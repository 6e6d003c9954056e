"""A search's result as a plan for people to read."""

from collections.abc import Iterator, Sequence

from envdoctor.fix.candidates import cures_of, objection, with_one_torch
from envdoctor.fix.installed_packages import Holdings, goes_with_torch
from envdoctor.fix.predict import same
from envdoctor.fix.resolver import merged
from envdoctor.fix.search import Candidate, Choice, is_worth_a_change
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.plan import Change, Plan

_MOST_CONFLICTS = 6
_ORIGINS = {"git": "git install", "editable": "editable install", "url": "install"}


def plan_of(
    candidate: Candidate, obstacles: Sequence[tuple[Finding, str]], holdings: Holdings, present: Sequence[Finding]
) -> Plan:
    """`present` are the findings of the environment as it is; the search also met others on its way."""

    def why(name: str) -> tuple[str, ...]:
        askers = [each for each in candidate.solution.asked_by.get(name, ()) if each in candidate.changes]
        to_fit = [each.name for each in holdings.packages[name].needs] if name in holdings.packages else []
        partners = askers or [each for each in to_fit if each in candidate.changes]
        fitting = f"to fit {' and '.join(partners) or 'the declared requirements'}"
        return _titles(name, candidate.choices, present) or (fitting,)

    installed = holdings.environment.packages
    changes = [Change(name, installed.get(name), after, why(name)) for name, after in sorted(candidate.changes.items())]
    changes.sort(key=lambda change: not _titles(change.package, candidate.choices, present))
    # What stood in the way of a cure may lie further on, in a finding that only the cure raised.
    stuck = any(each.severity == "error" and any(cures_of(each, holdings)) for each in candidate.problems)
    unmet = [*candidate.problems, *(choice.finding for choice in candidate.choices if choice.cure.removed)]
    conflicts = [text for finding, text in obstacles if stuck or any(same(finding, each) for each in unmet)]
    return Plan(
        install=tuple(f"{each.package}=={each.after}" for each in changes if each.after),
        remove=tuple(each.package for each in changes if not each.after),
        index_url=_index(candidate.choices),
        changes=tuple(changes),
        manual=_settings(candidate.choices),
        remaining=tuple(candidate.problems),
        conflicts=tuple(dict.fromkeys(conflicts))[:_MOST_CONFLICTS],
        notes=tuple(_notes(changes, holdings)),
    )


def plan_of_ranges(findings: Sequence[Finding], holdings: Holdings, reason: str) -> Plan:
    """Without an index: each finding's first permitted fix, and torch's last."""
    choices = []
    for finding in filter(is_worth_a_change, findings):
        ways = [Choice(finding, *way) for way in cures_of(finding, holdings) if not objection(way[1], holdings)]
        ways = [way for way in ways if finding.severity == "error" or "torch" not in way.cure.names]
        choices += sorted(ways, key=lambda way: "torch" in way.cure.names)[:1]
    wanted = merged(with_one_torch([choice.cure for choice in choices]))
    removed = {name: None for choice in choices for name in choice.cure.removed if name not in wanted}
    again = {name for choice in choices if choice.cure.reinstall for name in choice.cure.names}
    for name, each in wanted.items():
        if not each.specifier and (version := holdings.version(name)):  # or the installer would leave it as it is
            each.specifier &= f"=={version}" if name in again else f">{version.public}"
    after = {name: str(each.specifier).removeprefix("==") or "any" for name, each in wanted.items()} | removed
    changes = [Change(n, holdings.environment.packages.get(n), after[n], _titles(n, choices, findings)) for n in after]
    return Plan(
        install=tuple(map(str, wanted.values())),
        remove=tuple(removed),
        resolved=False,
        index_url=_index(choices),
        changes=tuple(changes),
        manual=_settings(choices),
        remaining=tuple(each for each in findings if not any(each is choice.finding for choice in choices)),
        notes=(f"The ranges are unresolved, and may not fit each other: {reason}", *_notes(changes, holdings)),
    )


def hazard_note(hazard: Finding) -> str:
    when = f"if {hazard.condition}" if hazard.condition else "".join(hazard.evidence[:1])
    return f"After this change, {when}: {hazard.title} [{hazard.id}]"


def _titles(name: str, choices: Sequence[Choice], present: Sequence[Finding]) -> tuple[str, ...]:
    def title(finding: Finding) -> str:
        elsewhere = not any(same(finding, each) for each in present)
        return "with other versions that were tried: " * elsewhere + f"{finding.title} [{finding.id}]"

    return tuple(dict.fromkeys(title(choice.finding) for choice in choices if name in choice.cure.names))


def _index(choices: Sequence[Choice]) -> str | None:
    return next((cure.index_url for cure in with_one_torch([each.cure for each in choices]) if cure.index_url), None)


def _settings(choices: Sequence[Choice]) -> tuple[Fix, ...]:
    return tuple(
        Fix(fix.summary, set=fix.set, env=fix.env, env_add=fix.env_add)
        for _, fix, _ in choices
        if fix.set or fix.env or fix.env_add
    )


def _notes(changes: Sequence[Change], holdings: Holdings) -> Iterator[str]:
    names = [change.package for change in changes]
    for name in names:
        origin = holdings.environment.origins.get(name)
        if origin and origin.kind == "conda":
            yield f"{name} belongs to conda, so change it with conda: pip would overwrite its files."
        elif origin:
            source = f" from {origin.url}" * bool(origin.url) + f" at {origin.commit}" * bool(origin.commit)
            yield f"This replaces your {_ORIGINS[origin.kind]} of {name}{source}."
    compiled = [n for n in holdings.packages if goes_with_torch(n) and n not in names]
    compiled = [n for n in compiled if any(need.name == "torch" for need in holdings.packages[n].needs)]
    if "torch" in names and compiled:
        yield f"Compiled against the present torch, and so may need building again: {', '.join(compiled)}."
