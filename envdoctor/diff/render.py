"""Prints a comparison of environments as terminal text or Markdown."""

from collections.abc import Iterator
from typing import TextIO

from envdoctor.model.comparison import Comparison, Difference
from envdoctor.model.lists import some_of
from envdoctor.redaction.redactor import redacted
from envdoctor.render.markdown import code, escaped
from envdoctor.render.page import Page, Styled
from envdoctor.render.summary import counted, ignored_sentence
from envdoctor.render.terminal import marked

_MAX_ROWS = 8  # of groups, of gaps and of one fact's values; the JSON has them all


def write_comparison(comparison: Comparison, stream: TextIO) -> None:
    page = Page(stream)
    if group_lines := list(_group_lines(comparison)):
        for line in group_lines:
            page.line("", line)
        page.line()
    for difference in comparison.differences:
        page.line("", _difference_line(difference, comparison), "bold" if difference.findings else "", wrap=False)
        for effect in difference.findings:
            lead = Styled("  ") + marked(effect.severity, 9)
            page.line(lead, f"on {some_of(effect.inputs)}: {effect.title} [{effect.id}]")
    if comparison.differences:
        page.line()
    for gap in comparison.unchecked[:_MAX_ROWS]:
        page.line(Styled("note     ", "bold"), gap)
    page.line("", _last_line(comparison), wrap=page.on_screen)


def comparison_markdown(comparison: Comparison) -> str:
    """Returns the comparison as redacted Markdown."""
    comparison = redacted(comparison)
    lines = [f"**envdoctor diff**: {escaped(_last_line(comparison))}"]
    if groups := [f"- {escaped(line)}" for line in _group_lines(comparison)]:
        lines += ["", *groups, "", "Differences:"]
    if comparison.differences:
        lines.append("")
    for difference in comparison.differences:
        lines.append(f"- {escaped(_difference_line(difference, comparison))}")
        for effect in difference.findings:
            inputs = escaped(some_of(effect.inputs))
            lines.append(f"  - **{effect.severity}** on {inputs}: {escaped(effect.title)} ({code(effect.id)})")
    if comparison.unchecked:
        lines += ["", *(f"- Gap: {escaped(gap)}" for gap in comparison.unchecked[:_MAX_ROWS])]
    return "\n".join(lines) + "\n"


def _input_count(comparison: Comparison) -> int:
    return sum(map(len, comparison.groups))


def _group_lines(comparison: Comparison) -> Iterator[str]:
    """Yields a line for each group of identical inputs, unless all inputs are identical or no two are."""
    if 1 < len(comparison.groups) < _input_count(comparison):
        for group in comparison.groups[:_MAX_ROWS]:
            yield f"{len(group)} identical: {some_of(group)}" if len(group) > 1 else f"1 unique: {group[0]}"
        if rest := comparison.groups[_MAX_ROWS:]:
            yield f"and {counted(len(rest), 'more group')}"


def _difference_line(difference: Difference, comparison: Comparison) -> str:
    """Returns a line such as `node07: driver 535, the other 63: 550`."""
    *rare, commonest = difference.values
    parts = [f"{some_of(rare[0].inputs)}: {difference.fact} {rare[0].value}"]
    parts += [f"{some_of(variant.inputs)}: {variant.value}" for variant in rare[1:_MAX_ROWS]]
    if rest := rare[_MAX_ROWS:]:
        parts.append(counted(len(rest), "more value"))
    unknown_count = _input_count(comparison) - sum(len(variant.inputs) for variant in difference.values)
    is_clear_majority = len(commonest.inputs) > max(len(rare[-1].inputs), 2)
    if not is_clear_majority:
        majority = some_of(commonest.inputs)
    elif unknown_count:
        majority = f"{len(commonest.inputs)} others"
    else:
        majority = f"the other {len(commonest.inputs)}"
    line = ", ".join([*parts, f"{majority}: {commonest.value}"])
    return f"{line} (unknown for {unknown_count} more)" if unknown_count else line


def _last_line(comparison: Comparison) -> str:
    return _conclusion(comparison) + ignored_sentence(comparison.ignored)


def _conclusion(comparison: Comparison) -> str:
    if not comparison.compared:
        return "Nothing could be compared, because no fact is known for more than one input."
    if not comparison.differences:
        return f"No difference in the {counted(comparison.compared, 'fact')} that could be compared."
    with_effect = sum(bool(difference.findings) for difference in comparison.differences)
    verb = "change" if with_effect > 1 else "changes"
    return f"{counted(len(comparison.differences), 'difference')}; {with_effect or 'none'} {verb} a finding."
