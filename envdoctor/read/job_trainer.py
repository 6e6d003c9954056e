"""Which trainer a job uses, and what its script, its config and its arguments say together."""

from collections.abc import Callable

from envdoctor.model.job import Job
from envdoctor.model.setup import Entries
from envdoctor.read.configs import TRAINERS
from envdoctor.read.dialects import llama_recipes
from envdoctor.read.dialects.statement import Statement, word
from envdoctor.read.entries import layered
from envdoctor.read.job_files import JobFiles
from envdoctor.read.launchers import Launch
from envdoctor.read.references import References
from envdoctor.read.script import read_script


def read_trainer(files: JobFiles, references: References) -> tuple[str, Statement]:
    launch = files.launch
    arguments = launch.arguments if launch else {}
    dialect = (launch and launch.dialect) or files.dialect or _dialect_of_flags(launch)
    config = files.configs.get(dialect, {})
    script: Entries = {}
    for name, tree in files.scripts:
        with files.gap_on_error(named_by_user=False):
            script |= read_script(tree, name, arguments_known=bool(launch or config))
    if files.scripts and not (script or launch or config or files.partly_read):
        names = ", ".join(name for name, _ in files.scripts)
        files.gaps.append(f"How {names} trains is unknown: it calls no trainer or model loader that envdoctor knows")
    if dialect == "llama-recipes" and "@defaults" in script:
        dialect = "transformers"  # a Trainer script whose flags happen to be spelled alike
    entries = layered(script if dialect == "transformers" else {}, config, arguments)
    return dialect, read_or_leave_gap(TRAINERS[dialect], references.with_table(entries, "fsdp_config"), files)


def read_or_leave_gap(read: Callable[[Entries], Statement], entries: Entries, files: JobFiles) -> Statement:
    """Read one program's settings. If they make no sense, they say nothing and the reason becomes a gap."""
    with files.gap_on_error(named_by_user=False):
        return read(entries)
    return Statement({})


def _dialect_of_flags(launch: Launch | None) -> str:
    flags = launch.arguments.keys() if launch else set()
    if "finetuning_type" in flags or flags >= {"stage", "template"}:
        return "llamafactory"
    like_recipes = not flags.isdisjoint(llama_recipes.FLAGS) or flags >= {"quantization", "model_name"}
    return "llama-recipes" if like_recipes and "model_name_or_path" not in flags else "transformers"


def framework_of(dialect: str, files: JobFiles) -> Job:
    """Flags alone do not prove that the package is used: they may be those of a copy of its scripts."""
    if dialect not in ("axolotl", "llamafactory", "torchtune"):
        return Job()
    if files.launch and files.launch.dialect:
        return Job.stated_by(files.launch.source, {"framework": dialect})
    config = list(files.configs.get(dialect, {}).values())
    return Job.stated_by(config[0].source, {"framework": dialect}) if config else Job()


def whose_defaults(dialect: str, entries: Entries, launch: Launch | None) -> str | None:
    if launch and any(each.startswith("$") for each in launch.positional):
        return None  # there are arguments that cannot be seen
    from_config = any(entry.strict for entry in entries.values())
    if dialect != "transformers":
        names_config = bool(launch and (launch.positional or "config" in launch.arguments))
        return dialect if from_config or not names_config else None
    if library := word(entries.get("@defaults")) or word(entries.get("@framework")):
        unread = launch and not from_config and "config" in launch.arguments
        return None if unread or library == "unsloth" else library
    return "either" if from_config else None
