"""Which trainer a job uses, and what its script, its config and its arguments say together.

A flag or a config's key is known to mean something only where the program that reads it is known, or the script shows
that it reaches a library. Any other is a guess from its name, and what follows from it is only assumed.
"""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.facts import ALL_FACTS
from envdoctor.frameworks import FRAMEWORKS, framework_named, transformers, trl
from envdoctor.frameworks.shared.builder import JobBuilder
from envdoctor.frameworks.shared.framework import Confidence, Framework
from envdoctor.frameworks.shared.training_arguments import LEFT_TO_SCRIPTS, TRAINER_FIELDS, TRL_FIELDS
from envdoctor.jobs.configs.detect import OWN
from envdoctor.jobs.configs.dialects import (
    config_confidence,
    dialect_of,
    flags_confidence,
    framework_of_flags,
    read_with,
)
from envdoctor.jobs.configs.references import References
from envdoctor.jobs.files import JobFiles
from envdoctor.jobs.script.options import Inputs
from envdoctor.jobs.script.settings import ParsedScript, read_script
from envdoctor.model.job import Job
from envdoctor.model.settings import UNKNOWN, Marker, Setting, Settings, layered, named, text_in
from envdoctor.model.source import Source

_GUESSED = Source("other", "the names of the job's other settings")


class Defaults(NamedTuple):
    """Whose defaults fill in what a job leaves out."""

    framework: Framework | None  # None for TRL if that is installed, and else transformers
    assumed: bool = False

    @property
    def uses_trainer(self) -> bool:
        return self.framework is None or self.framework.uses_trainer is True


class TrainerSettings(NamedTuple):
    """The trainer's settings, and what they say."""

    builder: JobBuilder
    dialect: Framework  # the one in whose dialect they were read
    defaults: Defaults | None
    understood: bool  # is it known what the job's program does with several processes?


def read_trainer(files: JobFiles, references: References) -> TrainerSettings:
    launch = files.launch
    kind = (launch and launch.dialect) or files.dialect
    dialect = framework_named(kind) if kind else framework_of_flags(launch.arguments if launch else {})
    config = files.configs.get(OWN, {}) | files.configs.get(files.dialect or dialect.name, {})
    flags = launch.arguments if launch else {}
    inputs = Inputs(flags, config, complete=bool(launch or config) and not _hides_arguments(files, references))
    script = _read_scripts(files, inputs)
    if script and not script.has_trainer and not script.has_options and launch and not launch.dialect:
        dialect = next((framework for framework in FRAMEWORKS if _is_handed_to(framework, script, inputs)), dialect)
    if _framework_reads_it(dialect, files, script, inputs):
        return _read_framework(dialect, inputs, files, references, assumed=False)
    if script and script.settings:
        return _read_script_and_inputs(script, inputs, files, references)
    if dialect is not transformers.FRAMEWORK and (config or flags):
        return _read_framework(dialect, inputs, files, references, assumed=True)
    if not launch and not script and config_confidence(dialect, config) is Confidence.CERTAIN:
        return _read_lone_config(config, files, references)
    if script and not launch and not config:
        names = ", ".join(name for name, _ in files.scripts)
        files.gaps.append(f"How {names} trains is unknown: it calls no trainer or model loader that envdoctor knows")
    _note_own_config(config, files)
    guesses = _read(transformers.FRAMEWORK, _as_guesses(layered(config, flags)), files, references)
    return TrainerSettings(guesses, transformers.FRAMEWORK, None, understood=False)


def read_or_leave_gap(read: Callable[[JobBuilder], None], settings: Settings, files: JobFiles) -> JobBuilder:
    """Read one program's settings. The reason for any that make no sense becomes a gap."""
    with files.gap_on_error(named_by_user=False):
        builder = read_with(read, settings)
        files.gaps += [f"A setting was not understood: {mistake}" for mistake in builder.mistakes]
        return builder
    return JobBuilder({}, ALL_FACTS)


def _read(framework: Framework, settings: Settings, files: JobFiles, references: References) -> JobBuilder:
    return read_or_leave_gap(dialect_of(framework).read, references.with_table(settings, "fsdp_config"), files)


def _hides_arguments(files: JobFiles, references: References) -> bool:
    """May the job be given settings that were not seen?"""
    launch = files.launch
    if files.partly_read or references.config_missing:
        return True
    if not launch:
        return False
    # `--bf16 $MORE` reads as one flag with a value.
    switches = (launch.arguments.get(key) for key in ("bf16", "fp16", "do_train", "do_eval", "use_peft"))
    return launch.hides_arguments or any(each and each.is_computed for each in switches)


def _read_scripts(files: JobFiles, inputs: Inputs) -> ParsedScript | None:
    """All of the job's scripts as one. What one of them states stands, though another leaves it open."""
    merged = None
    for name, tree in files.scripts:
        with files.gap_on_error(named_by_user=False):
            script = read_script(tree, name, inputs)
            if merged:
                stated = {key: setting for key, setting in merged.settings.items() if setting.value is not UNKNOWN}
                later = {key: setting for key, setting in script.settings.items() if setting.value is not UNKNOWN}
                script = ParsedScript(
                    merged.settings | script.settings | stated | later,
                    merged.accepted | script.accepted,
                    merged.packages | script.packages,
                    merged.has_trainer or script.has_trainer,
                    merged.has_options or script.has_options,
                    merged.parses_config or script.parses_config,
                )
            merged = script
    return merged


def _is_handed_to(framework: Framework, script: ParsedScript, inputs: Inputs) -> bool:
    """Whether a script without a trainer passes its flags and config on to a framework that has its own dialect."""
    if framework.dialect in (None, transformers.DIALECT) or script.packages.isdisjoint(framework.modules):
        return False
    if framework.called_from_scripts:
        return bool(flags_confidence(framework, inputs.flags) or config_confidence(framework, inputs.config))
    return True


def _framework_reads_it(dialect: Framework, files: JobFiles, script: ParsedScript | None, inputs: Inputs) -> bool:
    """Is it certain that the flags and the config go to this framework, and not to a script of the user's own?"""
    launch = files.launch
    if launch and launch.dialect:
        return True
    if dialect is transformers.FRAMEWORK:
        return False
    if script:
        return not script.has_trainer and _is_handed_to(dialect, script, inputs)
    if launch:  # its script was not found
        return flags_confidence(dialect, launch.arguments) is Confidence.CERTAIN
    return config_confidence(dialect, files.configs[dialect.name]) is Confidence.CERTAIN


def _read_framework(
    dialect: Framework, inputs: Inputs, files: JobFiles, references: References, *, assumed: bool
) -> TrainerSettings:
    launch, settings = files.launch, layered(inputs.config, inputs.flags)
    if dialect is transformers.FRAMEWORK:
        settings |= _as_guesses({key: settings[key] for key in LEFT_TO_SCRIPTS if key in settings})
    builder = _read(dialect, _as_guesses(settings) if assumed else settings, files, references)
    # Flags alone do not prove that the package is used: they may be those of a copy of its scripts.
    config_source = next((replace(setting.source, line=None) for setting in inputs.config.values()), None)
    named_by = launch.source if launch and launch.dialect else config_source
    # A program of the user's own may spell its settings like a framework, and have other defaults.
    borrowed = assumed and bool(launch or files.scripts)
    if borrowed:
        _note_own_config(inputs.config, files)
    elif dialect.public and dialect is not transformers.FRAMEWORK and named_by:
        builder.job = Job.stated_by(named_by, {"framework": dialect.name}, assumed=assumed).over(builder.job)
    framework = framework_named(text_in(settings, Marker.FRAMEWORK) or dialect.name).for_settings(settings)
    confidence = framework.defaults_apply(settings) if framework.defaults_apply else Confidence.CERTAIN
    defaults = None
    if confidence and inputs.complete and not borrowed:
        defaults = Defaults(framework, assumed or confidence is Confidence.LIKELY)
    return TrainerSettings(builder, dialect, defaults, understood=not assumed)


def _read_lone_config(config: Settings, files: JobFiles, references: References) -> TrainerSettings:
    """A config in the spelling of TrainingArguments, without the script that reads it."""
    mark = next((config[key] for key in trl.ONLY_IN_TRL if key in config), None)
    fields = {*TRAINER_FIELDS, *TRL_FIELDS, *trl.MODEL_FIELDS}
    known: Settings = {key: setting for key, setting in named(config).items() if key.partition(".")[0] in fields}
    if mark:
        known[Marker.FRAMEWORK] = replace(mark, value="trl")
    builder = _read(transformers.FRAMEWORK, known, files, references)
    _add_guesses(builder, {key: config[key] for key in config if key not in known}, files, references, any_fact=True)
    defaults = Defaults(trl.FRAMEWORK) if mark else Defaults(None, assumed=True)
    return TrainerSettings(builder, transformers.FRAMEWORK, None if files.partly_read else defaults, understood=True)


def _read_script_and_inputs(
    script: ParsedScript, inputs: Inputs, files: JobFiles, references: References
) -> TrainerSettings:
    settings = layered(script.settings, script.accepted)
    builder = _read(transformers.FRAMEWORK, settings, files, references)
    others = {
        key: setting for key, setting in layered(inputs.config, inputs.flags).items() if key not in script.accepted
    }
    _add_guesses(builder, others, files, references, any_fact=False)
    if not script.parses_config:
        _note_own_config(inputs.config, files)
    library = settings.get(Marker.DEFAULTS)
    defaults = Defaults(framework_named(library.value), library.assumed) if library and not files.partly_read else None
    return TrainerSettings(
        builder, transformers.FRAMEWORK, defaults, understood=bool(library) or Marker.USES_ACCELERATOR in settings
    )


def _add_guesses(
    known: JobBuilder, others: Settings, files: JobFiles, references: References, *, any_fact: bool
) -> None:
    """Fill in what the job leaves open from the names of its other settings."""
    others = _as_guesses(others)
    guessed = _read(transformers.FRAMEWORK, others, files, references)
    # The length usually goes to a tokenizer, which is not followed.
    wanted = {*(guessed.job.facts if any_fact else known.open), "sequence_length"}
    for fact in ("peft", "quantization"):
        if fact in guessed.open or guessed.job.facts.get(fact, "none") != "none":
            known.open.setdefault(fact, Setting(UNKNOWN, _GUESSED))  # the default, `none`, cannot be relied on
    known.job = known.job.over(guessed.job.only(wanted))
    for key, setting in others.items():
        stated = known.settings.get(key)
        is_overruled = key in TRAINER_FIELDS and not any_fact and not stated
        if not is_overruled and (not stated or stated.value is UNKNOWN):
            known.settings[key] = setting


def _as_guesses(settings: Settings) -> Settings:
    return {key: replace(setting, assumed=True, strict=False) for key, setting in settings.items()}


def _note_own_config(config: Settings, files: JobFiles) -> None:
    for name in dict.fromkeys(setting.source.name for setting in config.values()):
        files.gaps.append(f"{name} is not read by a program that envdoctor knows, so what it sets is only assumed")
