"""Follows a command or a config to the files that it names."""

import os

from msgspec.structs import replace

from envdoctor.frameworks.builder import undecided
from envdoctor.jobs.configs.detect import OWN, TRAINERS, kind_of
from envdoctor.jobs.configs.settings import below, entries_of
from envdoctor.jobs.files import CONFIG_SUFFIXES, JobFiles
from envdoctor.jobs.launch.command import COMMAND
from envdoctor.jobs.launch.launchers import Launch
from envdoctor.jobs.paths import locate
from envdoctor.jobs.script.syntax import parse_python
from envdoctor.model.errors import EnvdoctorError, RefusedInputError
from envdoctor.model.setup import Entries, Entry
from envdoctor.runtime.files import read_text

_CONFIG_FLAGS = ("config", "config_file", "config_path")
# The accelerate configs that TRL ships, which --accelerate_config takes by name.
_TRL_PRESETS: dict[str, dict[str, object]] = {
    "single_gpu": {"distributed_type": "NO"},
    "multi_gpu": {"distributed_type": "MULTI_GPU"},
    **{f"fsdp{version}": {"distributed_type": "FSDP", "fsdp_config.fsdp_version": version} for version in (1, 2)},
    **{f"zero{stage}": {"distributed_type": "DEEPSPEED", "deepspeed_config.zero_stage": stage} for stage in (1, 2, 3)},
}


class References:
    def __init__(self, files: JobFiles, *, here: bool) -> None:
        self.files = files
        self.here = here  # the job runs on this machine, so what it names should be there
        self.folder = files.launch.folder if files.launch else ""
        self.config_missing = False  # the launch names a config for its trainer that was not read

    def find(self, entry: Entry, *, required: bool = False) -> str | None:
        """The file that a setting names. One that is not there leaves a gap in the check."""
        if not isinstance(entry.value, str) or not entry.value:
            return None
        if not undecided(entry) and (path := locate(entry.value, folder=self.folder, beside=entry.source)):
            return path
        if required and self.here and entry.source == COMMAND and not undecided(entry):
            raise RefusedInputError(f"cannot read {entry.value}, which the launch command names: there is no such file")
        self.files.gaps.append(f"{entry.value}, named in {entry.place}, was not found, so what it sets is unknown")
        return None

    def follow(self, launch: Launch) -> None:
        """Read the script and the trainer's config that a launch names."""
        if launch.script and not launch.dialect and not self._given(launch.script):
            with self.files.gap_on_error(named_by_user=False):
                self._follow_script(Entry(launch.script, launch.source), installed="m" in launch.flags)
        named = [Entry(each, launch.source) for each in launch.positional]
        named += [launch.arguments[flag] for flag in _CONFIG_FLAGS if flag in launch.arguments]
        for entry in named:
            is_file = str(entry.value).endswith(CONFIG_SUFFIXES)
            if is_file and (path := self.find(entry, required=bool(launch.dialect))):
                with self.files.gap_on_error(named_by_user=False):
                    self._follow_config(path, launch.dialect)
            elif is_file or entry is launch.arguments.get("config"):
                self.config_missing = True
                if not is_file and launch.dialect == "torchtune":
                    self.files.gaps.append(f"torchtune's own config {entry.value} was not read; copy it with `tune cp`")

    def parse(self, path: str) -> Entries:
        """The settings in a file that the job names. One that cannot be parsed has none, and leaves a gap."""
        with self.files.gap_on_error(named_by_user=False):
            return self.files.parse(path)
        return {}

    def _given(self, script: str) -> bool:
        return os.path.basename(script) in (os.path.basename(name) for name, _ in self.files.scripts)  # noqa: PTH119

    def _follow_script(self, script: Entry, *, installed: bool) -> None:
        path = locate(script.value, folder=self.folder) if installed else self.find(script)
        if installed and not path:
            module = script.value.removesuffix(".py").replace("/", ".")
            self.files.gaps.append(f"The module {module} was not read, so what it sets is unknown")
        if path and path.endswith(".py"):
            self.files.scripts.append((path, parse_python(read_text(path), path)))

    def _follow_config(self, path: str, dialect: str | None) -> None:
        entries = self.files.parse(path)
        kind = dialect or kind_of(entries)
        self.files.merge(kind if kind and kind in (*TRAINERS, "deepspeed") else OWN, entries)

    def accelerate_config(self, named: Entry) -> Entries:
        if isinstance(named.value, str) and named.value in _TRL_PRESETS and not locate(named.value):
            return entries_of(_TRL_PRESETS[named.value], f"TRL's {named.value} config")
        if path := self.find(named, required=True):
            with self.files.gap_on_error(named_by_user=False):
                return self.read_accelerate(path)
        return {}

    def read_accelerate(self, path: str) -> Entries:
        entries = self.files.parse(path)
        if "distributed_type" not in entries:
            raise EnvdoctorError(f"{path}, line 1: this is not an accelerate config: it has no distributed_type")
        return entries

    def table(self, entries: Entries, key: str) -> Entries:
        """A table that a setting either holds or names the file of."""
        entry = entries.get(key, Entry(None, ""))
        if isinstance(entry.value, dict):
            return below(entries, key)
        path = self.find(entry) if str(entry.value).lower() not in ("none", "false") else None
        table = self.parse(path) if path else {}
        return {name: replace(each, assumed=entry.assumed) for name, each in table.items()}

    def with_table(self, entries: Entries, key: str) -> Entries:
        """The settings, with such a table nested in them."""
        table = self.table(entries, key)
        return entries | {f"{key}.{name}": replace(each, rank=entries[key].rank) for name, each in table.items()}
