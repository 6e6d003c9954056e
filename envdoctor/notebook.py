"""What a caller in Python gets beyond the command: a report that prints, and a check for a stale kernel."""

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
    """A report that prints as the command would, and that IPython shows the same way."""

    def __str__(self) -> str:
        from envdoctor.render.terminal import write_report

        write_report(self, text := io.StringIO(), plain=True)  # a kernel sets FORCE_COLOR
        return text.getvalue().rstrip()

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:  # how IPython shows a cell's value
        printer.text(str(self))


def kernel_interpreter() -> str | None:
    """The running interpreter, if it is a notebook's kernel."""
    return sys.executable if "ipykernel" in sys.modules else None


def for_caller(report: Report, ignores: Ignores) -> Report:
    """The report as a PrintableReport, with a finding if this process has loaded versions that have been replaced."""
    stale = _stale_kernel_findings(report.environment)
    findings = [*without_ignored(stale, ignores), *report.findings]
    changed: dict[str, Any] = {
        "findings": tuple(findings),
        "verdict": verdict_of(findings, report.unchecked),
        "ignored": (*ignored_among(stale, ignores), *report.ignored),
    }
    return PrintableReport(**asdict(report) | changed)


def _stale_kernel_findings(environment: Environment) -> list[Finding]:
    if environment.interpreter != sys.executable:
        return []
    stale = []
    for module in modules_with(Trait.STALE_IN_NOTEBOOKS):
        loaded = getattr(sys.modules.get(module), "__dict__", {}).get(
            "__version__"
        )  # getattr could make a lazy module load
        installed = environment.packages.get(module.replace("_", "-"))
        if isinstance(loaded, str) and installed and not could_be_same(str(loaded), installed):
            stale.append(f"{module} {loaded} is loaded, and {installed} is installed")
    finding = Finding(
        id=RESTART_NEEDED,
        severity="error",
        certainty="known",
        title="This Python process still runs library versions that have since been replaced",
        explanation="What is imported from now on comes from the new files, and is mixed with the old code in memory. "
        "The rest of this report is about the installed versions.",
        evidence=tuple(stale),
        fixes=(Fix("Restart the kernel or runtime"),),
    )
    return [finding] if stale else []
