"""Builds the --help text of a command."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

USAGE_WITH_LAUNCH = "[OPTIONS] [-- LAUNCH COMMAND]"


class Help(NamedTuple):
    """What --help says of a command, besides its docstring and its options."""

    usage: str
    summary: str  # shown in the list of commands
    examples: tuple[str, ...]  # each without `envdoctor`, and short enough for 80 columns

    def typer_keywords(self, function: Callable[..., None]) -> dict[str, Any]:
        """Returns the keyword arguments that give Typer this help, with the function's docstring."""
        examples = [f"  envdoctor {example}" for example in self.examples]
        # Typer does not rewrap a paragraph that starts with \b.
        lines = [inspect.getdoc(function) or self.summary, "", "\b", "Examples:", *examples]
        return {"help": "\n".join(lines), "short_help": self.summary, "options_metavar": self.usage}
