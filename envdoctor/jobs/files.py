"""Sorts the files of a job by what they turn out to be."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePath

from envdoctor.jobs import model_files
from envdoctor.jobs.configs.detect import TRAINER_KINDS, kind_of, unrecognised
from envdoctor.jobs.configs.documents import parse_document, parse_json
from envdoctor.jobs.launch import command
from envdoctor.jobs.launch.launchers import Launch
from envdoctor.jobs.launch.wrappers import SHELL_SUFFIXES
from envdoctor.jobs.script.notebook import Notebook, read_notebook
from envdoctor.jobs.script.syntax import parse_python
from envdoctor.model.errors import EnvdoctorError, RefusedInputError
from envdoctor.model.job import Job
from envdoctor.model.settings import Setting, Settings
from envdoctor.model.source import Source
from envdoctor.runtime.files import display_name, read_text

CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
_INLINE = "the code after -c"
_FENCED = re.compile(r"^ {0,3}(```|~~~)[\w -]*\n(.*?)^ {0,3}\1", re.DOTALL | re.MULTILINE)
_SHELL = re.compile(r"\A#!.*\b(ba|z)?sh\b|^#(SBATCH|PBS) ", re.MULTILINE)
_PYTHON = re.compile(r"^(from [\w.]+ )?import \w", re.MULTILINE)
_MAPPING = re.compile(r"(?:[^\S\n]*(?:#.*|---|//.*)?\n)*[^\S\n]*(?:\{|[\w\"'.-]+[^\S\n]*:\s)")


@dataclass
class JobFiles:
    here: bool = False  # the job runs on this machine, with envdoctor's own variables
    launch: Launch | None = None
    scripts: list[tuple[str, ast.Module]] = field(default_factory=list)
    notebooks: dict[str, Notebook] = field(default_factory=dict)
    configs: dict[str, Settings] = field(default_factory=dict)  # by kind; of two files, the later corrects the earlier
    model: Job = field(default_factory=Job)
    whitespace_errors: list[Setting] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    partly_read: bool = False  # the part that was not read may set anything, so no default is safe to apply

    @property
    def dialect(self) -> str | None:
        kinds = [kind for kind in self.configs if kind in TRAINER_KINDS]
        if len(kinds) > 1:
            files = " and ".join(f"{next(iter(self.configs[kind].values())).source} ({kind})" for kind in kinds)
            raise RefusedInputError(f"{files} configure different trainers; check one job at a time")
        return next(iter(kinds), None)

    @contextmanager
    def gap_on_error(self, *, named_by_user: bool) -> Iterator[None]:
        """Read one part of the job. If it cannot be understood, the reason becomes a gap and the rest is still read.

        Only a file that the user named can be refused. One that the job names is never a reason to stop.
        """
        try:
            yield
        except EnvdoctorError as error:
            if named_by_user and isinstance(error, RefusedInputError):
                raise
            self.gaps.append(unread_gap(error))
            self.partly_read = True

    def add_command(self, words: Sequence[str]) -> None:
        """The launch command, if one was given."""
        if not words:
            return
        with self.gap_on_error(named_by_user=True):
            found = command.read_command(words, here=self.here)
            if isinstance(found, str):
                self.scripts.append((_INLINE, parse_python(found, _INLINE)))
            else:
                self._add_launch(found)

    def add(self, path: str) -> None:
        """A file or folder of any kind."""
        if os.path.isdir(path):  # noqa: PTH112 - never raises
            if not model_files.is_model_folder(path):
                raise RefusedInputError(
                    f"{path} is a folder without a config.json, so not a model. Name the job's files."
                )
            self._add_model(
                model_files.read_model_folder(path).over(Job.stated_by(Source("other", "--job"), {"model": path}))
            )
            return
        text, name, suffix = _unfenced(read_text(path), path), display_name(path), PurePath(path).suffix.lower()
        if suffix == ".ipynb" or (text.lstrip().startswith("{") and '"cell_type"' in text):
            self._add_notebook(text, name)
        elif suffix in SHELL_SUFFIXES or (suffix not in (".py", *CONFIG_SUFFIXES) and _SHELL.search(text)):
            self._add_launch(command.read_shell_script(text, name, here=self.here))
        elif suffix in CONFIG_SUFFIXES or (suffix != ".py" and _MAPPING.match(text)):
            self._add_config(text, name)
        elif suffix == ".py" or _PYTHON.search(text):
            self.scripts.append((name, parse_python(text, name)))
        elif launch := command.find_launch(text, name, here=self.here):
            self._add_launch(launch)
        else:
            self._add_config(text, name)

    def parse(self, path: str) -> Settings:
        """A config whose kind the place that names it tells."""
        return self._parse(_unfenced(read_text(path), path), path)

    def merge(self, kind: str, settings: Settings) -> None:
        self.configs[kind] = self.configs.get(kind, {}) | settings

    def _parse(self, text: str, name: str) -> Settings:
        document = parse_document(text, name)
        self.whitespace_errors += document.whitespace_errors
        return document.settings

    def _add_config(self, text: str, name: str) -> None:
        settings = self._parse(text, name)
        kind = kind_of(settings)
        if kind is None:
            raise unrecognised(settings, name)
        if kind == "model":
            self._add_model(model_files.read_model(parse_json(text, name), name))
        else:
            self.merge(kind, settings)

    def _add_model(self, job: Job) -> None:
        first, second = self.model.model, job.model
        if first and second and first.config != second.config:
            raise RefusedInputError(f"{first.source} and {second.source} are different models; check one at a time")
        self.model = job.over(self.model)

    def _add_launch(self, launch: Launch) -> None:
        if self.launch:
            raise RefusedInputError(f"both {self.launch.source} and {launch.source} start a job; check one at a time")
        self.launch = launch
        self.gaps += launch.gaps
        self.partly_read |= not (launch.script or launch.dialect)

    def _add_notebook(self, text: str, name: str) -> None:
        notebook = self.notebooks[name] = read_notebook(text, name)
        self.gaps += [f"a cell was not read: {reason}" for reason in notebook.unparsed]
        launch = None
        with self.gap_on_error(named_by_user=False):
            launch = command.find_launch(notebook.shell, name, here=self.here)
        if launch and (launch.dialect or launch.launcher != "python" or "from_pretrained" not in text):
            self._add_launch(launch)
        if not launch or not launch.dialect:
            self.scripts.append((name, notebook.python))


def unread_gap(error: EnvdoctorError) -> str:
    """The line under `unchecked` for a part of the job that could not be read."""
    return f"The job was not read in full: {str(error).rstrip('.')}"


def _unfenced(text: str, path: str) -> str:
    """What is inside a Markdown fence, where the text was copied with one. Its lines keep their numbers."""
    copied = text.lstrip().startswith(("```", "~~~")) or path.endswith((".md", ".txt"))
    fence = _FENCED.search(text[: 2**17]) if copied else None
    return "\n" * text.count("\n", 0, fence.start(2)) + fence[2] if fence else text
