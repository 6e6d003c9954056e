"""Two fixes for one cause are combined into one that satisfies both."""

import pytest
from msgspec.structs import replace

from envdoctor.model.finding import Finding, Fix
from envdoctor.model.merge import merge, satisfying_both


@pytest.mark.parametrize(
    ("ours", "theirs", "both"),
    [
        ("a>=1", "a>=2", "a>=2"),
        ("a>=2", "a>=1", "a>=2"),
        ("a>=1,<5", "a<4", "a>=1,<4"),
        ("a>=1,<2", "a>=3", "a>=1,<2"),
        ("a>=3,<5", "a<2", "a>=3,<5"),
        ("a<2", "a>=1", "a<2"),
        ("a>=1", "b>=2", "a>=1"),
        ("a==1.*", "a>=2", "a==1.*"),
    ],
)
def test_two_fixes_for_one_cause_are_both_met_where_they_can_be(ours, theirs, both):
    assert satisfying_both(Fix("", install=(ours,)), [Fix("", install=(theirs,))]).install == (both,)


def test_merged_findings_keep_the_fix_that_goes_further():
    def finding(name, wanted):
        fixes = (Fix(f"Use {wanted}", install=(wanted,)),)
        return Finding(id=name, severity="error", certainty="known", title=name, explanation="", fixes=fixes)

    (joined,) = merge(
        [replace(finding("a-rule", "peft>=0.9"), from_rule=True), finding("version-refused", "peft>=0.11")]
    )
    assert (joined.id, joined.fixes) == ("a-rule", (Fix("Use peft>=0.11", install=("peft>=0.11",)),))
