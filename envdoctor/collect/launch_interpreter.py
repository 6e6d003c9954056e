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
    is_path = "/" in program or os.sep in program
    if is_path:
        program = str(Path(launch.folder, program))
    path = launch.variables.get("PATH", "$PATH").replace("$PATH", os.environ.get("PATH", ""))
    found = shutil.which(program, path=path) if program else None
    if found is None:
        if is_path:
            raise EnvdoctorError(f"{launch.program}, which the launch command starts, is not an executable")
        return None
    if Path(found).name.startswith("python"):
        return found
    # A console script lies beside its interpreter, except after `pip install --user`.
    folder = Path(found).parent
    folders = [folder, folder.parent] if folder.name == "Scripts" else [folder]  # as conda has it on Windows
    path = os.pathsep.join(map(str, folders))
    return shutil.which("python", path=path) or shutil.which("python3", path=path)


def _uv_environment() -> str | None:
    name = os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv")
    try:
        here = Path.cwd()
    except OSError:  # it has been removed
        return None
    folders = (folder / name for folder in (here, *here.parents))
    return next((str(folder) for folder in folders if (folder / "pyvenv.cfg").is_file()), None)
