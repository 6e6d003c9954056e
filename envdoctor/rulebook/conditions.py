"""Three-valued logic over a table of conditions."""

from typing import NamedTuple

from envdoctor.model.environment import Environment
from envdoctor.model.job import Job
from envdoctor.model.rule import When
from envdoctor.rulebook.clauses import Clause, clauses


class Judgement(NamedTuple):
    """Whether a table of conditions holds: true, false or unknown (None)."""

    truth: bool | None
    met: tuple[Clause, ...] = ()
    unknown: tuple[Clause, ...] = ()  # what would also have to hold

    @property
    def doubts(self) -> list[str]:
        return [clause.doubt for clause in self.met if clause.doubt]

    @property
    def unknown_text(self) -> str:
        """The unknown conditions, in words that complete "If ..."."""
        return " and ".join(clause.text for clause in self.unknown)


def judge(when: When, environment: Environment, job: Job, unless: When | None = None) -> Judgement:
    """Judges whether the conditions hold. `unless` makes them false only where it is certain to hold."""
    if unless:
        exemption = judge(unless, environment, job.without_assumptions())
        if exemption.truth and not exemption.doubts:
            return Judgement(False)
    found = list(clauses(when, environment, job))
    if any(clause.truth is False for clause in found):
        return Judgement(False)
    choice = _any([judge(branch, environment, job) for branch in when.any]) if when.any else Judgement(True)
    if choice.truth is False:
        return choice
    met = (*(clause for clause in found if clause.truth), *choice.met)
    unknown = (*(clause for clause in found if clause.truth is None), *choice.unknown)
    return Judgement(None if unknown else True, met, unknown)


def _any(branches: list[Judgement]) -> Judgement:
    """Joins the judgements of alternatives. Several that are unknown become one unknown clause."""
    if true := [branch for branch in branches if branch.truth]:
        return min(true, key=lambda branch: len(branch.doubts))
    undecided = [branch for branch in branches if branch.truth is None]
    if len(undecided) < 2:
        return undecided[0] if undecided else Judgement(False)
    text = " or ".join(dict.fromkeys(branch.unknown_text for branch in undecided))
    job_can_decide = any(all(clause.kind == "job" for clause in branch.unknown) for branch in undecided)
    met = tuple(dict.fromkeys(clause for branch in undecided for clause in branch.met))
    return Judgement(None, met, (Clause("job" if job_can_decide else "system", None, f"({text})"),))
