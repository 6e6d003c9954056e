"""What --help says of each command, beside its docstring and its options."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from typer.core import TyperCommand


class Help(NamedTuple):
    usage: str
    summary: str  # in the list of commands
    examples: tuple[str, ...]  # each without `envdoctor`, and short enough for 80 columns


_MAYBE_LAUNCH = "[OPTIONS] [-- LAUNCH COMMAND]"
HELP = {
    "envdoctor": Help("[OPTIONS]", "", (
        "                          # check this environment",
        "-- torchrun train.py      # check it for one job",
        "explain slurm-42.out      # find out why a job failed",
        "fix --verify              # plan the smallest change, and try it",
    )),
    "check": Help(_MAYBE_LAUNCH, "Can this environment train? The default command.", (
        "--python ~/envs/train --no-probes",
        "--job qlora.yaml --job accelerate.yaml",
        "--set quantization=4bit --set distributed=fsdp",
        "--from freeze.txt --format json",
        "-- torchrun --nproc_per_node 4 train.py --bf16",
    )),
    "explain": Help("[OPTIONS] LOG [-- LAUNCH COMMAND]", "Find the root failure in a log, its cause and its fix.", (
        "explain slurm-42.out",
        "explain slurm-42.out --python ~/envs/train",
        "explain traceback.txt --from freeze.txt",
    )),
    "report": Help(_MAYBE_LAUNCH, "Write a bug report, with private details taken out.", (
        "report --log slurm-42.out > issue.md",
        "report --job qlora.yaml --no-probes",
    )),
    "diff": Help("[OPTIONS] A B...", "Show why it works in one environment and not another.", (
        "diff mine.txt theirs.txt",
        "diff ~/envs/old ~/envs/new --set quantization=4bit",
        "diff reports/node*.json",
    )),
    "fix": Help(_MAYBE_LAUNCH, "Plan the smallest change of packages that cures it.", (
        "fix --job qlora.yaml",
        "fix --keep transformers --verify",
        "fix --apply",
    )),
    "prologue": Help(_MAYBE_LAUNCH, "Check from a hook of Slurm, PBS or Kubernetes.", (
        "prologue --drain                        # in a hook of root's",
        "prologue --job qlora.yaml --require-gpu",
        "prologue --all-nodes                    # in a batch script",
    )),
    "run": Help("[OPTIONS] -- LAUNCH COMMAND", "Start a job unless it would fail; explain it if it does.", (
        "run -- torchrun --nproc_per_node 4 train.py",
        "run --fail-on warning -- accelerate launch train.py",
    )),
    "rules": Help("[OPTIONS]", "List, show and test rules.", (
        "rules | grep fsdp",
        "rules show bitsandbytes-fsdp-4bit",
        "rules test site-rules",
    )),
    "list": Help("[OPTIONS]", "List every rule.", ("rules list --rules site-rules",)),
    "show": Help("[OPTIONS] ID", "Show one rule in full.", ("rules show fp16-adapter-gradients",)),
    "test": Help("[OPTIONS] [DIR]", "Run rules against their own examples.", ("rules test site-rules",)),
}  # fmt: skip
_STRAY_LOG_HINTS: dict[str | None, str] = {
    "explain": " explain reads one log; for several, use `envdoctor report --log A --log B`.",
    "report": " Give each log a --log of its own.",
}


class Command(TyperCommand):
    allow_extra_args = True  # so as to refuse them with a hint

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        stray: list[str] = super().parse_args(ctx, args)
        if stray and not ctx.resilient_parsing:
            takes_job = any("--job" in each.opts for each in self.params)
            hint = _STRAY_LOG_HINTS.get(self.name, "")
            if takes_job:
                hint += " Give a script or config with --job, and a launch command after --."
            ctx.fail(f"unexpected argument {stray[0]!r}.{hint}")
        return stray

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Typer does not know of the launch command, and spells arguments differently in each release."""
        return [str(self.options_metavar)]


def described(name: str, function: Callable[..., None]) -> dict[str, Any]:
    """Typer's keywords for the help of a command."""
    usage, summary, examples = HELP[name]
    lines = [inspect.getdoc(function) or summary, "", "\b", "Examples:", *(f"  envdoctor {each}" for each in examples)]
    return {"help": "\n".join(lines), "short_help": summary, "options_metavar": usage}
