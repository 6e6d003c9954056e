"""What a caller in Python needs beyond the command: a report that prints, and word of a kernel that is out of date."""

import io
import sys
from typing import Any

from msgspec.structs import asdict

from envdoctor.libraries.table import Trait, modules_with
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.ids import RESTART_NEEDED
from envdoctor.model.ignoring import Ignores, ignored_among, without_ignored
from envdoctor.model.report import Report, verdict_of
from envdoctor.model.versions import could_be_same


class PrintableReport(Report, frozen=True, kw_only=True):
    def __str__(self) -> str:
        from envdoctor.render.terminal import write_report

        write_report(self, text := io.StringIO(), plain=True)  # a kernel sets FORCE_COLOR
        return text.getvalue().rstrip()

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:  # how IPython shows a cell's value
        printer.text(str(self))


def kernel_interpreter() -> str | None:
    return sys.executable if "ipykernel" in sys.modules else None


def for_caller(report: Report, ignores: Ignores) -> Report:
    stale = _out_of_date(report.environment)
    findings = [*without_ignored(stale, ignores), *report.findings]
    changed: dict[str, Any] = {
        "findings": tuple(findings),
        "verdict": verdict_of(findings, report.unchecked),
        "ignored": (*ignored_among(stale, ignores), *report.ignored),
    }
    return PrintableReport(**asdict(report) | changed)


def _out_of_date(environment: Environment) -> list[Finding]:
    if environment.interpreter != sys.executable:
        return []
    stale = []
    for module in modules_with(Trait.STALE_IN_NOTEBOOKS):
        loaded = getattr(sys.modules.get(module), "__dict__", {}).get("__version__")  # and wake no lazy module
        installed = environment.packages.get(module.replace("_", "-"))
        if isinstance(loaded, str) and installed and not could_be_same(str(loaded), installed):
            stale.append(f"{module} {loaded} is loaded, and {installed} is installed")
    finding = Finding(
        id=RESTART_NEEDED,
        severity="error",
        certainty="known",
        title="This Python has loaded other versions than those now installed",
        explanation="What is imported from now on comes from the new files, and is mixed with the old code in memory. "
        "The rest of this report is about the installed versions.",
        evidence=tuple(stale),
        fixes=(Fix("Restart the kernel or runtime"),),
    )
    return [finding] if stale else []
