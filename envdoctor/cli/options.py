"""Options, declared once for every command that takes them."""

from enum import Enum
from typing import Annotated, NamedTuple


class Option(NamedTuple):
    flag: str
    help: str
    metavar: str | None = None


class Argument(NamedTuple):
    metavar: str  # the command's docstring says what it is


class FailOn(str, Enum):
    error = "error"
    warning = "warning"
    incomplete = "incomplete"


class Format(str, Enum):
    text = "text"
    json = "json"
    markdown = "markdown"


Many = list[str] | None

Python = Annotated[
    str | None, Option("--python", metavar="PATH", help="The interpreter or environment folder to inspect.")
]
Pastes = Annotated[
    Many,
    Option("--from", metavar="FILE", help="Judge a pip freeze, a paste or a report, not this machine; - for stdin."),
]
JobFiles = Annotated[
    Many,
    Option("--job", metavar="FILE", help="A config, script, notebook, batch file or model folder of the job. Repeats."),
]
Settings = Annotated[
    Many, Option("--set", metavar="KEY=VALUE", help="State a job fact, such as quantization=4bit. Repeats.")
]
NoProbes = Annotated[bool, Option("--no-probes", help="Judge the facts only, and run no fine-tune.")]
Probes = Annotated[Many, Option("--probe", metavar="NAME", help="Run only this probe and its prerequisites. Repeats.")]
RequireGpu = Annotated[bool, Option("--require-gpu", help="Make it an error if there is no usable GPU.")]
Timeout = Annotated[float, Option("--timeout", metavar="SECONDS", help="Seconds for the whole run.")]
NoCache = Annotated[bool, Option("--no-cache", help="Reuse nothing from earlier runs.")]
RuleFolders = Annotated[Many, Option("--rules", metavar="DIR", help="A folder of your own rules.")]
Ignored = Annotated[Many, Option("--ignore", metavar="ID", help="Leave out the finding with this id. Repeats.")]
FailOnOption = Annotated[FailOn, Option("--fail-on", help="What makes the exit status 1.")]
FormatOption = Annotated[Format, Option("--format", help="The form of the report.")]
