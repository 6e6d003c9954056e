"""Three-valued logic over a table of conditions."""

from typing import NamedTuple

from envdoctor.model.environment import Environment
from envdoctor.model.job import Job
from envdoctor.model.rule import When
from envdoctor.rulebook.clauses import Clause, clauses


class Judgement(NamedTuple):
    truth: bool | None
    met: tuple[Clause, ...] = ()
    open: tuple[Clause, ...] = ()  # what would have to hold besides

    @property
    def doubts(self) -> list[str]:
        return [clause.doubt for clause in self.met if clause.doubt]

    @property
    def open_text(self) -> str:
        return " and ".join(clause.text for clause in self.open)


def judge(when: When, environment: Environment, job: Job, unless: When | None = None) -> Judgement:
    """Do the conditions hold? `unless` excuses only where it is certain."""
    if unless:
        excuse = judge(unless, environment, job.without_assumptions())
        if excuse.truth and not excuse.doubts:
            return Judgement(False)
    found = list(clauses(when, environment, job))
    if any(clause.truth is False for clause in found):
        return Judgement(False)
    choice = _any([judge(branch, environment, job) for branch in when.any]) if when.any else Judgement(True)
    if choice.truth is False:
        return choice
    met = (*(clause for clause in found if clause.truth), *choice.met)
    still_open = (*(clause for clause in found if clause.truth is None), *choice.open)
    return Judgement(None if still_open else True, met, still_open)


def _any(branches: list[Judgement]) -> Judgement:
    if true := [branch for branch in branches if branch.truth]:
        return min(true, key=lambda branch: len(branch.doubts))
    unknown = [branch for branch in branches if branch.truth is None]
    if len(unknown) < 2:
        return unknown[0] if unknown else Judgement(False)
    text = " or ".join(dict.fromkeys(" and ".join(clause.text for clause in branch.open) for branch in unknown))
    job_can_decide = any(all(clause.kind == "job" for clause in branch.open) for branch in unknown)
    met = tuple(dict.fromkeys(clause for branch in unknown for clause in branch.met))
    return Judgement(None, met, (Clause("job" if job_can_decide else "system", None, f"({text})"),))
