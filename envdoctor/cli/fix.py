"""envdoctor fix"""

import sys
from typing import TYPE_CHECKING, Annotated

from msgspec.structs import replace

from envdoctor.cli.options import FailOn, FailOnOption, Format, FormatOption, Many, Option
from envdoctor.cli.request_options import takes_request
from envdoctor.cli.streams import say
from envdoctor.model.errors import EnvdoctorError
from envdoctor.pipeline.request import Request
from envdoctor.render.plain import printable
from envdoctor.render.progress import live_progress

if TYPE_CHECKING:
    from envdoctor.fix.flow import Repairer
    from envdoctor.model.plan import Repair

Keep = Annotated[Many, Option("--keep", metavar="PKG", help="Leave this package as it is.")]
Verify = Annotated[bool, Option("--verify", help="Try the plan in a throwaway overlay.")]
Apply = Annotated[bool, Option("--apply", help="Verify, ask, install, and go back if that fails.")]
Yes = Annotated[bool, Option("--yes", help="With --apply, do not ask.")]


@takes_request()
def fix(
    request: Request,
    keep: Keep = None,
    verify: Verify = False,
    apply: Apply = False,
    yes: Yes = False,
    fail_on: FailOnOption = FailOn.error,
    output_format: FormatOption = Format.text,
) -> None:
    """Plan the smallest change of packages that cures what check finds. Only --apply changes anything."""
    from envdoctor.fix.flow import repairing
    from envdoctor.fix.render import plan_json, plan_markdown, write_plan

    with repairing(
        request, keep or [], verify=verify, apply=apply, on_waiting=lambda why: say(printable(why))
    ) as repairer:
        with live_progress() as progress:
            repair = repairer.plan(progress)
        if apply and repair.plan.changes and repair.plan.verified:
            repair = _applied(repairer, repair, yes)
    if output_format is Format.text:
        write_plan(repair, sys.stdout)
    else:
        sys.stdout.write(plan_json(repair) if output_format is Format.json else plan_markdown(repair))
    sys.stdout.flush()
    sys.exit(repair.exit_status(fail_on.value))


def _applied(repairer: "Repairer", repair: "Repair", yes: bool) -> "Repair":
    from envdoctor.fix.render import undo_line, write_plan

    try:
        repairer.refuse_foreign_packages(repair.plan)
    except EnvdoctorError:
        write_plan(repair, sys.stderr)
        raise
    if not yes:
        write_plan(repair, sys.stderr)
        print("Apply this plan? [y/N] ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline() if sys.stdin else ""
        if not answer:
            print(file=sys.stderr)
            raise EnvdoctorError("nobody answered, so nothing was changed; give --yes to apply without being asked")
        if answer.strip().lower() not in ("y", "yes"):
            return replace(repair, plan=replace(repair.plan, outcome="declined"))
    with live_progress() as progress:
        return repairer.apply(
            repair.plan, progress, lambda undo: print(undo_line(undo, repair.report), file=sys.stderr)
        )
