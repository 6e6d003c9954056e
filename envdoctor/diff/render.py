"""A comparison of environments as text and as Markdown."""

from collections.abc import Iterator
from typing import TextIO

from envdoctor.model.comparison import Comparison, Difference
from envdoctor.model.lists import some_of
from envdoctor.redaction.redactor import redacted
from envdoctor.render.markdown import code, escaped
from envdoctor.render.page import Page, Styled
from envdoctor.render.summary import ignored_sentence
from envdoctor.render.terminal import marked

_MOST_ROWS = 8  # of groups, and of one fact's values; JSON has them all


def write_comparison(comparison: Comparison, stream: TextIO) -> None:
    page = Page(stream)
    if groups := list(_groups(comparison)):
        for group in groups:
            page.line("", group)
        page.line()
    for difference in comparison.differences:
        page.line("", _values(difference, comparison), "bold" if difference.findings else "", wrap=False)
        for effect in difference.findings:
            lead = Styled("  ") + marked(effect.severity, 9)
            page.line(lead, f"on {some_of(effect.inputs)}: {effect.title} [{effect.id}]")
    if comparison.differences:
        page.line()
    for gap in comparison.unchecked[:_MOST_ROWS]:
        page.line(Styled("note     ", "bold"), gap)
    page.line("", _summary(comparison), wrap=page.on_screen)


def comparison_markdown(comparison: Comparison) -> str:
    comparison = redacted(comparison)
    lines = [f"**envdoctor diff**: {escaped(_summary(comparison))}"]
    if groups := [f"- {escaped(group)}" for group in _groups(comparison)]:
        lines += ["", *groups, "", "Differences:"]
    lines += [""] * bool(comparison.differences)
    for difference in comparison.differences:
        lines.append(f"- {escaped(_values(difference, comparison))}")
        lines += [
            f"  - **{each.severity}** on {escaped(some_of(each.inputs))}: {escaped(each.title)} ({code(each.id)})"
            for each in difference.findings
        ]
    if comparison.unchecked:
        lines += ["", *(f"- Gap: {escaped(gap)}" for gap in comparison.unchecked[:_MOST_ROWS])]
    return "\n".join(lines) + "\n"


def _total(comparison: Comparison) -> int:
    return sum(map(len, comparison.groups))


def _groups(comparison: Comparison) -> Iterator[str]:
    if 1 < len(comparison.groups) < _total(comparison):
        for group in comparison.groups[:_MOST_ROWS]:
            yield f"{len(group)} alike: {some_of(group)}" if len(group) > 1 else f"1 alone: {group[0]}"
        if rest := comparison.groups[_MOST_ROWS:]:
            yield f"and {len(rest)} more groups"


def _values(difference: Difference, comparison: Comparison) -> str:
    """Such as `node07: driver 535, the other 63: 550`."""
    *rare, common = difference.values
    parts = [
        f"{some_of(each.inputs)}: {f'{difference.fact} ' * (index == 0)}{each.value}"
        for index, each in enumerate(rare[:_MOST_ROWS])
    ]
    parts += [f"{len(rare) - _MOST_ROWS} more values"] * (len(rare) > _MOST_ROWS)
    silent = _total(comparison) - sum(len(each.inputs) for each in difference.values)
    is_majority = len(common.inputs) > max(len(rare[-1].inputs), 2)
    others = f"{len(common.inputs)} others" if silent else f"the other {len(common.inputs)}"
    parts.append(f"{others if is_majority else some_of(common.inputs)}: {common.value}")
    return ", ".join(parts) + f" (unknown for {silent})" * bool(silent)


def _summary(comparison: Comparison) -> str:
    return _outcome(comparison) + ignored_sentence(comparison.ignored)


def _outcome(comparison: Comparison) -> str:
    count = len(comparison.differences)
    if not comparison.compared:
        return "Nothing could be compared: no fact is known of two inputs."
    if not count:
        return (
            f"No difference in the {comparison.compared} fact{'s' * (comparison.compared > 1)} that could be compared."
        )
    telling = sum(bool(difference.findings) for difference in comparison.differences)
    return f"{count} difference{'s' * (count > 1)}; {telling or 'none'} change{'s' * (telling < 2)} a finding."
