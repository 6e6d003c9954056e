"""One use of a program that is stood in for."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from envdoctor.dryrun.launch.settings import LaunchSettings
from envdoctor.jobs.launch.program_files import shebang

MODULES_PYTHON = "ENVDOCTOR_DRY_RUN_PYTHON"  # set where a program is started as `python -m NAME`


class Call(NamedTuple):
    """The job's words, and the settings of the attempt."""

    words: list[str]
    settings: LaunchSettings

    @property
    def name(self) -> str:
        return PurePath(self.words[0]).name

    @property
    def arguments(self) -> list[str]:
        return self.words[1:]

    def real_program(self) -> str | None:
        """Returns the file that the job would have run."""
        own_folder = self.settings.first["PATH"]
        program = self.words[0].removeprefix(f"{own_folder}/")
        return shutil.which(program, path=os.pathsep.join(entry for entry in os.get_exec_path() if entry != own_folder))

    def python(self) -> str | None:
        """Returns the interpreter that the real program would run in, if that is known."""
        line = shebang(self.real_program() or "")
        return os.environ.pop(MODULES_PYTHON, None) or (
            line[0] if line and "python" in PurePath(line[0]).name else None
        )

    def routed(self, command: Sequence[str]) -> list[str]:
        """Returns the words that start another command of the job."""
        return [self.settings.router, *command]

    def refuse(self, problem: str, status: int = 1) -> int:
        """Prints what the real program would complain of, and returns its exit status."""
        print(f"{self.name}: {problem}", file=sys.stderr)
        return status
