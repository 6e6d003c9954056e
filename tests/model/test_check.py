"""The loop that runs checks: their order, crashes, retractions and declared ids, and what makes two findings one."""

import logging

import pytest
from msgspec.structs import replace

from envdoctor.installed.checks import SAME_AS_RULE
from envdoctor.model.check import Check, Context, Gap, Retraction, evaluate
from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.finding import Finding
from envdoctor.model.merge import merge
from envdoctor.pipeline.checks import BUILT_IN_IDS
from envdoctor.rulebook.loader import load_rules

CONTEXT = Context(environment=Environment())


def warning(finding_id, **fields):
    return Finding(id=finding_id, severity="warning", certainty="known", title="Title", explanation="Why.", **fields)


def giving(*outcomes, **options):
    ids = frozenset(outcome.id for outcome in outcomes if isinstance(outcome, Finding))
    return Check(subject="a thing", run=lambda _context, _earlier: outcomes, ids=ids, **options)


def ids(evaluation):
    return [finding.id for finding in evaluation.findings]


def test_findings_and_gaps_are_collected_in_order():
    evaluation = evaluate(CONTEXT, [giving(warning("a"), Gap("one")), giving(Gap("two"), warning("b"))])
    assert ids(evaluation) == ["a", "b"]
    assert evaluation.gaps == ["one", "two"]


def test_a_root_cause_comes_first_among_equals():
    assert ids(evaluate(CONTEXT, [giving(warning("a")), giving(warning("b"), root_cause=True)])) == ["b", "a"]


def test_a_check_sees_earlier_findings_and_may_retract_them():
    retracting = Check(subject="a thing", run=lambda _context, earlier: [Retraction(earlier[0])])
    assert ids(evaluate(CONTEXT, [giving(warning("a"), warning("b")), retracting])) == ["b"]


def test_a_crash_is_a_finding_and_its_traceback_is_logged(caplog):
    crashing = Check(subject="the quotient", run=lambda _context, _earlier: [1 / 0])
    with caplog.at_level(logging.DEBUG, "envdoctor"):
        evaluation = evaluate(CONTEXT, [giving(warning("a")), crashing, giving(warning("b"))])
    assert ids(evaluation) == ["a", "b", "check-crashed"]
    assert "the quotient" in evaluation.findings[-1].title
    assert "Traceback" in caplog.text


def test_refused_input_is_no_crash():
    def refuse(_context, _earlier):
        raise EnvdoctorError("bad input")

    with pytest.raises(EnvdoctorError, match="bad input"):
        evaluate(CONTEXT, [Check(subject="a thing", run=refuse)])


def test_an_undeclared_id_is_reported_and_its_finding_stays():
    evaluation = evaluate(CONTEXT, [replace(giving(warning("a")), ids=frozenset())])
    assert ids(evaluation) == ["a", "check-crashed"]
    assert "no Check lists 'a'" in evaluation.findings[1].evidence[0]


def test_subjects_tell_findings_apart_and_wording_does_not():
    about_peft = warning("a", subjects=("peft",))
    assert len(merge([about_peft, replace(about_peft, title="Reworded", explanation="Otherwise.")])) == 1
    assert len(merge([about_peft, replace(about_peft, subjects=("trl",))])) == 2


def test_a_merged_finding_is_conditional_only_if_its_strongest_part_is():
    conditional = warning("a", condition="the job evaluates")
    assert merge([conditional, warning("a")])[0].condition is None
    assert merge([replace(conditional, severity="error"), warning("a")])[0].condition == "the job evaluates"


@pytest.mark.parametrize(("computed", "rule_id"), SAME_AS_RULE.items())
def test_a_rule_that_stands_for_a_computed_finding_exists(computed, rule_id):
    assert computed[1] in BUILT_IN_IDS
    assert rule_id in load_rules()
