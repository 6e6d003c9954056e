"""A plan's commands, and its last line."""

import io

import msgspec
import pytest
from msgspec.structs import replace

from envdoctor import Report
from envdoctor.fix.render import plan_commands, write_plan
from envdoctor.model.environment import Environment, Origin
from envdoctor.model.finding import Finding
from envdoctor.model.plan import Change, Plan, Repair
from envdoctor.sources.saved_outcome import printed_outcome
from tests.support.cli import DATA

UPGRADE = (Change("peft", "0.11.1", "0.12.0"),)
ERROR = Finding(id="some-fault", severity="error", certainty="known", title="A fault", explanation="")
LIKELY_WARNING = replace(ERROR, severity="warning", certainty="likely")


def test_commands_use_the_environments_own_installers():
    plan = Plan(install=("numpy==1.26.4", "peft==0.12.0"))
    known = {"packages": {"pip": "24"}, "packages_complete": True}
    by_uv = Environment(interpreter="/my env/bin/python", installer="uv", **known)
    by_conda = Environment(interpreter="/conda/bin/python", origins={"numpy": Origin("conda")}, **known)
    assert plan_commands(plan, by_uv) == [
        "uv pip install --python '/my env/bin/python' --no-deps numpy==1.26.4 peft==0.12.0"
    ]
    assert plan_commands(plan, by_conda) == [
        "conda install --prefix /conda numpy==1.26.4",
        "/conda/bin/python -m pip install --no-deps peft==0.12.0",
    ]


@pytest.mark.parametrize(
    ("plan", "start"),
    [
        (Plan(), "nothing to fix: no known problem"),
        (Plan(remaining=(ERROR,)), "no plan: no change of packages was found that would help. Not fixed: 1 error."),
        (Plan(remaining=(LIKELY_WARNING,)), "no plan: no change of packages is planned"),
        (Plan(changes=UPGRADE, resolved=False), "unresolved: these are version ranges"),
        (Plan(changes=UPGRADE), "unverified: nothing was changed, and the plan was not tested"),
        (Plan(changes=UPGRADE, trials=2), "unverified: no plan passed its trial"),
        (Plan(changes=UPGRADE, verified=True), "verified: the plan passed"),
        (Plan(changes=UPGRADE, outcome="declined"), "declined: the environment is as it was"),
        (Plan(changes=UPGRADE, outcome="restored"), "restored: the environment is as it was"),
        (Plan(changes=UPGRADE, outcome="applied"), "applied: the plan was installed"),
    ],
)
def test_every_state_has_a_last_line_by_which_a_pasted_plan_is_recognised(plan, start):
    stored = msgspec.json.decode((DATA / "report-schema-1.json").read_bytes(), type=Report)
    ready = replace(stored, verdict="ready", findings=(), probes=(), unchecked=())
    write_plan(Repair(ready, plan), text := io.StringIO())
    assert text.getvalue().splitlines()[-1].startswith(start)
    (gap,) = printed_outcome(text.getvalue()).unchecked
    assert "envdoctor fix" in gap
