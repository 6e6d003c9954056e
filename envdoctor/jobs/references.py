"""Follows a command or a config to the scripts, configs and model that it names."""

import os
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from envdoctor.frameworks import FRAMEWORKS, framework_named
from envdoctor.frameworks.shared.framework import Framework
from envdoctor.jobs.configs.dialects import FRAMEWORK_CONFIGS, SCRIPT_CONFIG, config_kind, dialect_of
from envdoctor.jobs.files import CONFIG_SUFFIXES, JobFiles
from envdoctor.jobs.launch.launchers import Launch
from envdoctor.jobs.model_files import cached_folder, is_model_folder, read_model_folder
from envdoctor.jobs.paths import locate
from envdoctor.model.errors import EnvdoctorError, RefusedInputError
from envdoctor.model.job import Job
from envdoctor.model.settings import Setting, Settings, flattened, nested_in, text_in
from envdoctor.model.source import Source
from envdoctor.runtime.files import read_text

_CONFIG_FLAGS = ("config", "config_file", "config_path")


class References:
    """Finds and parses the files that a job names. One that is missing or broken leaves a gap in `files`."""

    def __init__(self, files: JobFiles) -> None:
        self.files = files
        self.config_missing = False  # the launch names a config for its trainer that was not read
        self._folder = files.launch.folder if files.launch else ""

    def find(self, setting: Setting, *, required: bool = False) -> str | None:
        """The path of the file that a setting names.

        If a `required` file that the launch command names is missing on the job's own machine, the job is refused.
        """
        if not isinstance(setting.value, str) or not setting.value:
            return None
        if not setting.is_undecided:
            if path := locate(setting.value, folder=self._folder, beside=setting.source.path):
                return path
            if required and self.files.is_local and setting.source.kind == "command":
                raise RefusedInputError(
                    f"cannot read {setting.value}, which the launch command names: there is no such file"
                )
        self.files.gaps.append(f"{setting.value}, named in {setting.place}, was not found, so what it sets is unknown")
        return None

    def parse(self, path: str) -> Settings:
        """The settings in a config that the job names. Empty if it cannot be parsed."""
        with self.files.gap_on_error(named_by_user=False):
            return self.files.parse_config(path)
        return {}

    def follow(self, launch: Launch) -> None:
        """Add the script and the trainer's config that a launch names to the job's files."""
        if launch.script and not launch.dialect and not self._was_given(launch.script):
            with self.files.gap_on_error(named_by_user=False):
                self._follow_script(Setting(launch.script, launch.source), is_module=launch.runs_module)
        candidates = [Setting(word, launch.source) for word in launch.positional]
        candidates += [launch.arguments[flag] for flag in _CONFIG_FLAGS if flag in launch.arguments]
        for setting in candidates:
            if str(setting.value).endswith(CONFIG_SUFFIXES):
                self._follow_config(setting, launch.dialect)
            elif setting is launch.arguments.get("config"):  # it names no file, so perhaps a built-in config
                self.config_missing = True
                if gap := dialect_of(framework_named(launch.dialect)).builtin_config_gap:
                    self.files.gaps.append(gap.format(setting.value))

    def _was_given(self, script: str) -> bool:
        """Whether a script of this file name is among the job's files already."""
        return os.path.basename(script) in (os.path.basename(name) for name, _ in self.files.scripts)  # noqa: PTH119

    def _follow_script(self, script: Setting, *, is_module: bool) -> None:
        """Add the launch's script. That of `python -m` is read only if it is a file in the job's own folder."""
        path = locate(script.value, folder=self._folder) if is_module else self.find(script)
        if is_module and not path:
            module = script.value.removesuffix(".py").replace("/", ".")
            self.files.gaps.append(f"The module {module} was not read, so what it sets is unknown")
        if path and path.endswith(".py"):
            self.files.add_script(read_text(path), path)

    def _follow_config(self, config_file: Setting, dialect: str | None) -> None:
        """Add a config that the launch names. `dialect` is the framework that it is for, if the command tells."""
        path = self.find(config_file, required=bool(dialect))
        if not path:
            self.config_missing = True
            return
        with self.files.gap_on_error(named_by_user=False):
            settings = self.files.parse_config(path)
            kind = dialect or config_kind(settings)
            if kind is None or kind not in (*FRAMEWORK_CONFIGS, "deepspeed"):
                kind = SCRIPT_CONFIG
            self.files.merge_config(kind, settings)

    def accelerate_config(self, config_file: Setting) -> Settings:
        """The accelerate config that a setting names: a file, or one that a framework ships. Empty if it is unread."""
        name = str(config_file.value)
        for framework in FRAMEWORKS:
            if name in framework.accelerate_presets and not locate(name):
                return _preset_settings(framework, name, framework.accelerate_presets[name])
        if path := self.find(config_file, required=True):
            with self.files.gap_on_error(named_by_user=False):
                return self.parse_accelerate_config(path)
        return {}

    def parse_accelerate_config(self, path: str) -> Settings:
        """The settings of an accelerate config. Raises EnvdoctorError if the file is not one."""
        settings = self.files.parse_config(path)
        if "distributed_type" not in settings:
            raise EnvdoctorError(f"{path}, line 1: this is not an accelerate config: it has no distributed_type")
        return settings

    def deepspeed_config(self, trainer: Settings, framework: Framework) -> Settings:
        """The DeepSpeed config that a trainer's settings hold or name. Empty if there is none."""
        dialect = dialect_of(framework)
        if (name := text_in(trainer, "deepspeed")) in dialect.deepspeed_presets:
            preset = _preset_settings(framework, name, dialect.deepspeed_presets[name])
            return _named_by(trainer["deepspeed"], preset)
        for key in ("deepspeed", "deepspeed_config", dialect.deepspeed_key):
            if key and (table := self._table(trainer, key)):
                return table
        return {}

    def with_table(self, settings: Settings, key: str) -> Settings:
        """The settings, with the content of the file that one of them may name nested below its key."""
        table = self._table(settings, key)
        nested = {f"{key}.{name}": replace(setting, rank=settings[key].rank) for name, setting in table.items()}
        return settings | nested

    def _table(self, settings: Settings, key: str) -> Settings:
        """The table that a setting either holds or names the file of."""
        setting = settings.get(key)
        if setting is None or str(setting.value).lower() in ("none", "false"):
            return {}
        if isinstance(setting.value, dict):
            return nested_in(settings, key)
        path = self.find(setting)
        return _named_by(setting, self.parse(path)) if path else {}

    def model(self, name: Setting) -> Job:
        """The facts in the files of the model that a setting names. Empty if they are not on this machine."""
        path_or_id = str(name.value)
        try:
            folder = locate(path_or_id, folder=self._folder, beside=name.source.path, exists=is_model_folder)
            if not folder and self.files.is_local:
                folder = cached_folder(path_or_id)
            return read_model_folder(folder) if folder else Job()
        except EnvdoctorError as error:
            self.files.gaps.append(f"The model's files were not read: {error}")
            return Job()


def _named_by(reference: Setting, config: Settings) -> Settings:
    """A config's settings, which are only assumed if the setting that names the config is."""
    return {key: replace(setting, assumed=reference.assumed) for key, setting in config.items()}


def _preset_settings(framework: Framework, name: str, config: Mapping[str, Any]) -> Settings:
    """The settings of a config that a framework ships."""
    source = Source("other", f"{framework.title}'s {name} config")
    settings: Settings = {}
    for key, value in config.items():
        settings |= flattened(key, Setting(value, source))
    return settings
