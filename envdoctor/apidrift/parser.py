"""A job's settings, before it is known which of the libraries' classes each belongs to."""

from typing import Literal

from envdoctor.apidrift.model import Script

Parser = Literal["trl", "strict", "unknown"]  # TRL's own command, one that refuses what it does not know, or any


class SettingsScript(Script, frozen=True):
    """The keys of one config, or the flags of a command, as `possible` steps."""

    parser: Parser = "unknown"
    beside: tuple[str, ...] = ()  # the other classes that the parser fills
