"""A plan, for a terminal, in Markdown and as JSON."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import TextIO

from envdoctor.model.environment import Environment
from envdoctor.model.plan import Change, Plan, Repair
from envdoctor.model.report import Report
from envdoctor.redaction.redactor import redacted
from envdoctor.render.commands import command_line, commands, pip_words
from envdoctor.render.json_report import json_text
from envdoctor.render.markdown import code, escaped, fenced, finding_lines
from envdoctor.render.page import Page, Styled
from envdoctor.render.plain import printable
from envdoctor.render.summary import facts, fix_line, ignored_sentence, verdict_line
from envdoctor.render.terminal import marked, write_facts, write_fixes

_HEADINGS = ("Package", "Before", "After")


def plan_commands(plan: Plan, environment: Environment) -> list[str]:
    python, uv = environment.interpreter or "python", environment.installer == "uv"
    conda = {name for name, origin in environment.origins.items() if origin.kind == "conda"}

    def by_conda(texts: Sequence[str]) -> list[str]:
        return [text for text in texts if re.split(r"[^\w.-]", text)[0] in conda]

    if plan.as_fix and not by_conda([*plan.install, *plan.remove]):
        return commands(plan.as_fix, environment) or [f"# {printable(plan.as_fix.summary)}"]
    install, remove = ([text for text in texts if text not in by_conda(texts)] for texts in (plan.install, plan.remove))
    # Only a whole resolution may do without the installer's own, which could otherwise replace torch.
    options = ["--no-deps"] if plan.resolved and environment.packages_complete else []
    if options and any(change.is_reinstall for change in plan.changes):
        options.append("--force-reinstall")
    options += ["--extra-index-url", plan.index_url] if plan.index_url else []
    options += ["--index-strategy", "unsafe-best-match"] if plan.index_url and uv else []
    lines = [pip_words(environment, "uninstall", *["-y"] * (not uv), *remove)] * bool(remove)
    lines += [pip_words(environment, "install", *options, *install)] * bool(install)
    if lines and not uv and environment.lacks("pip"):
        lines.insert(0, [python, "-m", "ensurepip"])
    prefix = re.sub(r"([/\\]bin)?[/\\][^/\\]*$", "", environment.interpreter or "")
    for verb, texts in (("install", by_conda(plan.install)), ("remove", by_conda(plan.remove))):
        specs = [re.sub(r"^torch\b(?!-)", "pytorch", text.partition("+")[0]) for text in texts]
        lines = [["conda", verb, *["--prefix", prefix] * bool(prefix), *specs]] * bool(specs) + lines
    return [command_line(line, environment) for line in lines]


def _cells(change: Change) -> tuple[str, str, str]:
    after = f"{change.after} again" if change.is_reinstall else change.after
    return change.package, change.before or "-", after or "removed"


def _conclusion(repair: Repair) -> tuple[str, str]:
    """A word for the plan's state, and what follows it."""
    plan, report = repair.plan, repair.report
    errors = sum(finding.severity == "error" for finding in plan.remaining)
    left = f" {errors} error{'s' * (errors > 1)} left, listed above." if errors else ""
    left += ignored_sentence(report.ignored)
    if plan.outcome == "applied":
        return "applied", f"the plan was installed. The check now says {report.verdict}: {verdict_line(report)}"
    if plan.outcome != "planned":
        return plan.outcome, "the environment is as it was."
    if not plan.changes:
        if plan.remaining and all((each.severity, each.certainty) == ("warning", "likely") for each in plan.remaining):
            return "no plan", f"no change of packages is planned for a warning that is only likely.{left}"
        if plan.remaining:
            return "no plan", f"no change of packages was found that helps.{left}"
        return "nothing to fix", verdict_line(report)
    if not plan.resolved:
        return "unresolved", f"these are ranges, and are unverified. Nothing was changed.{left}"
    if plan.verified:
        trial = "the plan passed the check in a throwaway overlay; your code and data were not run"
        return "verified", f"{trial}. Nothing was changed.{left}"
    if plan.trials:
        return "unverified", f"no plan passed its trial; this is the last that was tried. Nothing was changed.{left}"
    return "unverified", f"nothing was changed. `envdoctor fix --verify` tries a plan in the environment itself.{left}"


def write_plan(repair: Repair, stream: TextIO) -> None:
    page, plan, environment = Page(stream), repair.plan, repair.report.environment
    write_facts(page, facts(repair.report))
    if plan.changes:
        page.line()
        _write_table(page, plan.changes)
    if plan.changes and plan.outcome in ("planned", "declined"):
        page.line()
        for command in plan_commands(plan, environment):
            page.line("  ", command, "bold", wrap=False)
    for fix in plan.manual:
        page.line()
        page.line(Styled("also     ", "bold"), fix_line(fix))
        for command in commands(fix, environment):
            page.line(" " * 11, command, "bold", wrap=False)
    for finding in plan.remaining:
        page.line()
        page.line(marked(finding.severity, 9), f"Not cured: {finding.title} [{finding.id}]")
        write_fixes(page, finding.fixes, environment)
    if plan.conflicts or plan.notes or plan.undo:
        page.line()
    for label, texts in (("conflict", plan.conflicts), ("note", plan.notes)):
        for text in texts:
            page.line(Styled(f"{label:<9}", "bold"), text)
    if plan.undo:
        page.line(Styled("undo     ", "bold"), command_line(list(plan.undo), environment), wrap=False)
    word, rest = _conclusion(repair)
    page.line()
    page.line(Styled(f"{word}: ", "bold"), rest, wrap=False)


def _write_table(page: Page, changes: Sequence[Change]) -> None:
    rows = [_HEADINGS, *(tuple(map(printable, _cells(change))) for change in changes)]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    heading, *leads = ("".join(map(str.ljust, row, widths)) for row in rows)
    page.line(Styled(f"{heading}Why", "bold"))
    for lead, change in zip(leads, changes, strict=True):
        page.line(lead, "; ".join(change.why))


def undo_line(undo: Sequence[str] | None, report: Report) -> str:
    if undo is None:
        return "Stopped. The environment is as it was, and that command is not needed."
    return f"If this is cut short, go back with: {printable(command_line(list(undo), report.environment))}"


def plan_json(repair: Repair) -> str:
    both = json.loads(json_text(repair))
    plan = both["plan"] | {"undo": repair.plan.undo}  # a program runs it, so it is never redacted
    return json.dumps(both["report"] | {"plan": plan}, indent=2) + "\n"


def plan_markdown(repair: Repair) -> str:
    return "\n".join(_markdown_lines(repair)) + "\n"


def _markdown_lines(private: Repair) -> Iterator[str]:
    repair = redacted(private)
    plan, report = repair.plan, repair.report
    word, rest = _conclusion(repair)
    yield f"**envdoctor fix: {word}**: {escaped(rest)}"
    if plan.changes:
        yield from ("", f"| {' | '.join(_HEADINGS)} | Why |", "| --- | --- | --- | --- |")
        yield from (f"| {' | '.join(map(escaped, (*_cells(each), '; '.join(each.why))))} |" for each in plan.changes)
        if plan.index_url == private.plan.index_url:
            yield from ("", *fenced("\n".join(plan_commands(plan, report.environment)), "sh"))
        else:  # the commands would uninstall, and then fail to reach the index
            yield from ("", "The commands name a private index; `--format text` shows them.")
    points = [
        *(
            f"Also: {' '.join([escaped(fix_line(f)), *map(code, commands(f, report.environment))])}"
            for f in plan.manual
        ),
        *(f"Conflict: {escaped(text)}" for text in plan.conflicts),
        *(f"Note: {escaped(text)}" for text in plan.notes),
        *[f"Undo: {code(command_line(list(plan.undo), report.environment))}"] * bool(plan.undo),
    ]
    yield from ["", *(f"- {point}" for point in points)] if points else []
    for finding in plan.remaining:
        yield from finding_lines(finding, report)
