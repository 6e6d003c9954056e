"""The interpreter that a launch command would run."""

import os
import shutil
from pathlib import Path

from envdoctor.model.errors import EnvdoctorError
from envdoctor.read.choosers import ENVIRONMENT_MANAGERS
from envdoctor.read.command import COMMAND
from envdoctor.read.launchers import Launch


def launch_interpreter(launch: Launch | None) -> str | None:
    """None where the command does not tell. One named inside a file is data, and is never started."""
    if launch and launch.container:
        raise EnvdoctorError(
            f"{launch.container} starts the job in a container, which this machine's Python says nothing about; "
            "run envdoctor inside it, or name the environment with --python or --from"
        )
    if launch is None or launch.source != COMMAND or "$" in launch.program:
        return None
    if wrapper := next((each for each in launch.wrappers if each in ENVIRONMENT_MANAGERS), None):
        raise EnvdoctorError(
            f"{wrapper} chooses the job's environment, which envdoctor cannot see; name it with --python"
        )
    if "uv" in launch.wrappers and (project := _uv_environment()):
        return project
    program = os.path.expanduser(launch.program)  # noqa: PTH111 - never raises
    if os.sep in program:
        program = str(Path(launch.folder, program).absolute())
    path = launch.variables.get("PATH", "$PATH").replace("$PATH", os.environ.get("PATH", ""))
    found = shutil.which(program, path=path) if program else None
    if found is None:
        if os.sep in program:
            raise EnvdoctorError(f"{launch.program}, which the launch command starts, is not an executable")
        return None
    if Path(found).name.startswith("python"):
        return found
    # A console script lies beside its interpreter, except after `pip install --user`.
    return shutil.which("python", path=str(Path(found).parent)) or shutil.which("python3", path=str(Path(found).parent))


def _uv_environment() -> str | None:
    name = os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv")
    folders = (folder / name for folder in (Path.cwd(), *Path.cwd().parents))
    return next((str(folder) for folder in folders if (folder / "pyvenv.cfg").is_file()), None)
