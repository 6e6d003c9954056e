"""Which trainer a job uses, and what its script, its config and its arguments say together.

A flag or a config's key is known to mean something only where the program that reads it is known, or the script shows
that it reaches a library. Any other is a guess from its name, and what follows from it is only assumed.
"""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.frameworks import llama_recipes, llamafactory, transformers
from envdoctor.frameworks.builder import Statement, is_computed, word
from envdoctor.frameworks.training_arguments import LEFT_TO_SCRIPTS, TRAINER_FIELDS, TRL_FIELDS
from envdoctor.jobs.configs.detect import OWN, TRAINERS, is_unmistakable
from envdoctor.jobs.configs.references import References
from envdoctor.jobs.configs.settings import layered
from envdoctor.jobs.files import JobFiles
from envdoctor.jobs.launch.launchers import Launch
from envdoctor.jobs.script.options import Inputs
from envdoctor.jobs.script.settings import ParsedScript, read_script
from envdoctor.model.job import Job
from envdoctor.model.setup import UNKNOWN, Entries, Entry
from envdoctor.model.subsets import only

_FRAMEWORKS = ("axolotl", "llamafactory", "torchtune")
# The packages through which a script hands its command line to a framework.
_PACKAGES = {
    "axolotl": {"axolotl"},
    "llamafactory": {"llamafactory", "llmtuner"},
    "torchtune": {"torchtune"},
    "llama-recipes": {"llama_recipes", "llama_cookbook"},
}


class Defaults(NamedTuple):
    """Whose defaults fill in what a job leaves out."""

    program: str  # a dialect, a library, `llamafactory-v1`, or `either` of TRL and transformers
    assumed: bool = False


class TrainerSettings(NamedTuple):
    statement: Statement
    defaults: Defaults | None
    understood: bool  # is it known what the job's program does with several processes?


def read_trainer(files: JobFiles, references: References) -> TrainerSettings:
    launch = files.launch
    dialect = (launch and launch.dialect) or files.dialect or _dialect_of_flags(launch)
    config = files.configs.get(OWN, {}) | files.configs.get(files.dialect or dialect, {})
    flags = launch.arguments if launch else {}
    inputs = Inputs(flags, config, complete=bool(launch or config) and not _hides_arguments(files, references))
    script = _read_scripts(files, inputs)
    if script and not script.has_trainer and not script.has_options and not (launch and launch.dialect):
        imported = (name for name, packages in _PACKAGES.items() if packages & script.packages)
        dialect = next(imported, dialect) if launch else dialect
    if _framework_reads_it(dialect, files, script):
        return _read_framework(dialect, inputs, files, references, assumed=False)
    if script and script.entries:
        return _read_script_and_inputs(script, inputs, files, references)
    if dialect != "transformers" and (config or flags):
        return _read_framework(dialect, inputs, files, references, assumed=True)
    if not launch and not script and is_unmistakable(dialect, config):
        return _read_lone_config(config, files, references)
    if script and not launch and not config:
        names = ", ".join(name for name, _ in files.scripts)
        files.gaps.append(f"How {names} trains is unknown: it calls no trainer or model loader that envdoctor knows")
    _note_own_config(config, files)
    guesses = _read(transformers.read, _as_guesses(layered(config, flags)), files, references)
    return TrainerSettings(guesses, None, understood=False)


def read_or_leave_gap(read: Callable[[Entries], Statement], entries: Entries, files: JobFiles) -> Statement:
    """Read one program's settings. The reason for any that make no sense becomes a gap."""
    with files.gap_on_error(named_by_user=False):
        statement = read(entries)
        files.gaps += [f"A setting was not understood: {mistake}" for mistake in statement.mistakes]
        return statement
    return Statement({})


def _read(read: Callable[[Entries], Statement], entries: Entries, files: JobFiles, references: References) -> Statement:
    return read_or_leave_gap(read, references.with_table(entries, "fsdp_config"), files)


def _dialect_of_flags(launch: Launch | None) -> str:
    flags = launch.arguments.keys() if launch else set()
    if "finetuning_type" in flags or flags >= {"stage", "template"}:
        return "llamafactory"
    like_recipes = not flags.isdisjoint(llama_recipes.FLAGS) or flags >= {"quantization", "model_name"}
    return "llama-recipes" if like_recipes and "model_name_or_path" not in flags else "transformers"


def _hides_arguments(files: JobFiles, references: References) -> bool:
    """May the job be given settings that were not seen?"""
    launch = files.launch
    if files.partly_read or references.config_missing:
        return True
    if not launch:
        return False
    # `--bf16 $MORE` reads as one flag with a value.
    switches = (launch.arguments.get(key) for key in ("bf16", "fp16", "do_train", "do_eval", "use_peft"))
    return launch.hides_arguments or any(each and is_computed(each) for each in switches)


def _read_scripts(files: JobFiles, inputs: Inputs) -> ParsedScript | None:
    """All of the job's scripts as one. What one of them states stands, though another leaves it open."""
    merged = None
    for name, tree in files.scripts:
        with files.gap_on_error(named_by_user=False):
            script = read_script(tree, name, inputs)
            if merged:
                stated = {key: entry for key, entry in merged.entries.items() if entry.value is not UNKNOWN}
                later = {key: entry for key, entry in script.entries.items() if entry.value is not UNKNOWN}
                script = ParsedScript(
                    merged.entries | script.entries | stated | later,
                    merged.accepted | script.accepted,
                    merged.packages | script.packages,
                    merged.has_trainer or script.has_trainer,
                    merged.has_options or script.has_options,
                    merged.parses_config or script.parses_config,
                )
            merged = script
    return merged


def _framework_reads_it(dialect: str, files: JobFiles, script: ParsedScript | None) -> bool:
    """Is it certain that the flags and the config go to this framework, and not to a script of the user's own?"""
    launch = files.launch
    if launch and (launch.dialect or "@framework" in launch.arguments):
        return True
    if dialect == "transformers":
        return False
    if script:
        return not script.has_trainer and bool(_PACKAGES[dialect] & script.packages)
    if launch:  # its script was not found. No other program has these flags together.
        return dialect == "llama-recipes" and len(launch.arguments.keys() & set(llama_recipes.FLAGS)) > 1
    return is_unmistakable(dialect, files.configs[dialect])


def _read_framework(
    dialect: str, inputs: Inputs, files: JobFiles, references: References, *, assumed: bool
) -> TrainerSettings:
    launch, entries = files.launch, layered(inputs.config, inputs.flags)
    if dialect == "transformers":
        entries |= _as_guesses({key: entries[key] for key in LEFT_TO_SCRIPTS if key in entries})
    statement = _read(TRAINERS[dialect], _as_guesses(entries) if assumed else entries, files, references)
    # Flags alone do not prove that the package is used: they may be those of a copy of its scripts.
    named_by = launch.source if launch and launch.dialect else next((e.source for e in inputs.config.values()), None)
    # A program of the user's own may spell its settings like a framework, and have other defaults.
    borrowed = assumed and bool(launch or files.scripts)
    if borrowed:
        _note_own_config(inputs.config, files)
    elif dialect in _FRAMEWORKS and named_by:
        statement.job = Job.stated_by(named_by, {"framework": dialect}, assumed=assumed).over(statement.job)
    program = word(entries.get("@framework")) or dialect
    if dialect == "llamafactory" and llamafactory.is_v1(entries):
        program = "llamafactory-v1"
    # TRL's commands for its other trainers have defaults of their own.
    unsure = assumed or word(entries.get("@trainer")) not in ("", "sft", "dpo", "grpo", "rm")
    exports = dialect == "llamafactory" and "export_dir" in entries
    defaults = Defaults(program, unsure) if inputs.complete and not (exports or borrowed) else None
    return TrainerSettings(statement, defaults, understood=not assumed)


def _read_lone_config(config: Entries, files: JobFiles, references: References) -> TrainerSettings:
    """A config in the spelling of TrainingArguments, without the script that reads it."""
    mark = next((config[key] for key in transformers.ONLY_IN_TRL if key in config), None)
    fields = {*TRAINER_FIELDS, *TRL_FIELDS, *transformers.MODEL_FIELDS}
    known = {key: entry for key, entry in config.items() if key.partition(".")[0] in fields}
    if mark:
        known["@framework"] = replace(mark, value="trl")
    statement = _read(transformers.read, known, files, references)
    _add_guesses(statement, {key: config[key] for key in config if key not in known}, files, references, any_fact=True)
    defaults = None if files.partly_read else Defaults("trl") if mark else Defaults("either", assumed=True)
    return TrainerSettings(statement, defaults, understood=True)


def _read_script_and_inputs(
    script: ParsedScript, inputs: Inputs, files: JobFiles, references: References
) -> TrainerSettings:
    entries = layered(script.entries, script.accepted)
    statement = _read(transformers.read, entries, files, references)
    others = {key: entry for key, entry in layered(inputs.config, inputs.flags).items() if key not in script.accepted}
    _add_guesses(statement, others, files, references, any_fact=False)
    if not script.parses_config:
        _note_own_config(inputs.config, files)
    library = entries.get("@defaults")
    defaults = Defaults(word(library), library.assumed) if library and not files.partly_read else None
    return TrainerSettings(statement, defaults, understood=bool(library) or "@accelerator" in entries)


def _add_guesses(known: Statement, others: Entries, files: JobFiles, references: References, *, any_fact: bool) -> None:
    """Fill in what the job leaves open from the names of its other settings."""
    others = _as_guesses(others)
    guessed = _read(transformers.read, others, files, references)
    # The length usually goes to a tokenizer, which is not followed.
    wanted = {*(guessed.job.facts if any_fact else known.open), "sequence_length"}
    for fact in ("peft", "quantization"):
        if fact in guessed.open or guessed.job.facts.get(fact, "none") != "none":
            known.open.setdefault(fact, Entry(UNKNOWN, ""))  # the default, `none`, cannot be relied on
    known.job = known.job.over(only(guessed.job, wanted))
    for key, entry in others.items():
        stated = known.entries.get(key)
        is_overruled = key in TRAINER_FIELDS and not any_fact and not stated
        if not is_overruled and (not stated or stated.value is UNKNOWN):
            known.entries[key] = entry


def _as_guesses(entries: Entries) -> Entries:
    return {key: replace(entry, assumed=True, strict=False) for key, entry in entries.items()}


def _note_own_config(config: Entries, files: JobFiles) -> None:
    for name in dict.fromkeys(entry.source for entry in config.values()):
        files.gaps.append(f"{name} is not read by a program that envdoctor knows, so what it sets is only assumed")
