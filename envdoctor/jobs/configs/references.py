"""Follows a command or a config to the files that it names."""

import os
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from envdoctor.frameworks import FRAMEWORKS, framework_named
from envdoctor.frameworks.shared.framework import Framework
from envdoctor.jobs.configs.detect import OWN, TRAINER_KINDS, kind_of
from envdoctor.jobs.configs.dialects import dialect_of
from envdoctor.jobs.files import CONFIG_SUFFIXES, JobFiles
from envdoctor.jobs.launch.launchers import Launch
from envdoctor.jobs.paths import locate
from envdoctor.jobs.script.syntax import parse_python
from envdoctor.model.errors import EnvdoctorError, RefusedInputError
from envdoctor.model.settings import Setting, Settings, below, flattened, text_in
from envdoctor.model.source import Source
from envdoctor.runtime.files import read_text

_CONFIG_FLAGS = ("config", "config_file", "config_path")


class References:
    def __init__(self, files: JobFiles, *, here: bool) -> None:
        self.files = files
        self.here = here  # the job runs on this machine, so what it names should be there
        self.folder = files.launch.folder if files.launch else ""
        self.config_missing = False  # the launch names a config for its trainer that was not read

    def find(self, setting: Setting, *, required: bool = False) -> str | None:
        """The file that a setting names. One that is not there leaves a gap in the check."""
        if not isinstance(setting.value, str) or not setting.value:
            return None
        if not setting.is_undecided and (path := locate(setting.value, folder=self.folder, beside=setting.source.path)):
            return path
        if required and self.here and setting.source.kind == "command" and not setting.is_undecided:
            raise RefusedInputError(
                f"cannot read {setting.value}, which the launch command names: there is no such file"
            )
        self.files.gaps.append(f"{setting.value}, named in {setting.place}, was not found, so what it sets is unknown")
        return None

    def follow(self, launch: Launch) -> None:
        """Read the script and the trainer's config that a launch names."""
        if launch.script and not launch.dialect and not self._given(launch.script):
            with self.files.gap_on_error(named_by_user=False):
                self._follow_script(Setting(launch.script, launch.source), installed="m" in launch.flags)
        named = [Setting(each, launch.source) for each in launch.positional]
        named += [launch.arguments[flag] for flag in _CONFIG_FLAGS if flag in launch.arguments]
        for setting in named:
            is_file = str(setting.value).endswith(CONFIG_SUFFIXES)
            if is_file and (path := self.find(setting, required=bool(launch.dialect))):
                with self.files.gap_on_error(named_by_user=False):
                    self._follow_config(path, launch.dialect)
            elif is_file or setting is launch.arguments.get("config"):
                self.config_missing = True
                gap = dialect_of(framework_named(launch.dialect)).builtin_config_gap
                if gap and not is_file:
                    self.files.gaps.append(gap.format(setting.value))

    def parse(self, path: str) -> Settings:
        """The settings in a file that the job names. One that cannot be parsed has none, and leaves a gap."""
        with self.files.gap_on_error(named_by_user=False):
            return self.files.parse(path)
        return {}

    def _given(self, script: str) -> bool:
        return os.path.basename(script) in (os.path.basename(name) for name, _ in self.files.scripts)  # noqa: PTH119

    def _follow_script(self, script: Setting, *, installed: bool) -> None:
        path = locate(script.value, folder=self.folder) if installed else self.find(script)
        if installed and not path:
            module = script.value.removesuffix(".py").replace("/", ".")
            self.files.gaps.append(f"The module {module} was not read, so what it sets is unknown")
        if path and path.endswith(".py"):
            self.files.scripts.append((path, parse_python(read_text(path), path)))

    def _follow_config(self, path: str, dialect: str | None) -> None:
        settings = self.files.parse(path)
        kind = dialect or kind_of(settings)
        self.files.merge(kind if kind and kind in (*TRAINER_KINDS, "deepspeed") else OWN, settings)

    def accelerate_config(self, named: Setting) -> Settings:
        name = str(named.value)
        for framework in FRAMEWORKS:
            if name in framework.accelerate_presets and not locate(name):
                return _preset(framework, name, framework.accelerate_presets[name])
        if path := self.find(named, required=True):
            with self.files.gap_on_error(named_by_user=False):
                return self.read_accelerate(path)
        return {}

    def deepspeed_config(self, trainer: Settings, framework: Framework) -> Settings:
        """The DeepSpeed config that a trainer's settings hold or name. Empty if there is none."""
        dialect = dialect_of(framework)
        if (name := text_in(trainer, "deepspeed")) in dialect.deepspeed_presets:
            preset = _preset(framework, name, dialect.deepspeed_presets[name])
            return {key: replace(setting, assumed=trainer["deepspeed"].assumed) for key, setting in preset.items()}
        for key in filter(None, ("deepspeed", "deepspeed_config", dialect.deepspeed_key)):
            if table := self.table(trainer, key):
                return table
        return {}

    def read_accelerate(self, path: str) -> Settings:
        settings = self.files.parse(path)
        if "distributed_type" not in settings:
            raise EnvdoctorError(f"{path}, line 1: this is not an accelerate config: it has no distributed_type")
        return settings

    def table(self, settings: Settings, key: str) -> Settings:
        """A table that a setting either holds or names the file of."""
        if (setting := settings.get(key)) is None:
            return {}
        if isinstance(setting.value, dict):
            return below(settings, key)
        path = self.find(setting) if str(setting.value).lower() not in ("none", "false") else None
        table = self.parse(path) if path else {}
        return {name: replace(each, assumed=setting.assumed) for name, each in table.items()}

    def with_table(self, settings: Settings, key: str) -> Settings:
        """The settings, with such a table nested in them."""
        table = self.table(settings, key)
        return settings | {f"{key}.{name}": replace(each, rank=settings[key].rank) for name, each in table.items()}


def _preset(framework: Framework, name: str, config: Mapping[str, Any]) -> Settings:
    """The settings of a config that a framework ships."""
    source = Source("other", f"{framework.title}'s {name} config")
    settings: Settings = {}
    for key, value in config.items():
        settings |= flattened(key, Setting(value, source))
    return settings
