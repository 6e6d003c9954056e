"""Real training stacks for tests: small virtual environments that all borrow the running interpreter's torch.

They are kept in .stacks/ between runs. `python -m tests.support.stacks transformers==4.42.4` builds one by hand.
"""

import fcntl
import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2] / ".stacks"
OVERRIDES = "overrides.txt"  # in each environment: keeps uv from installing a torch of its own
# Two old stacks that work, as versions of transformers, peft and accelerate.
JULY_2023, JULY_2024 = "4.31.0 0.4.0 0.21.0", "4.42.4 0.11.1 0.31.0"


def pins(transformers: str, peft: str, accelerate: str, *others: str) -> tuple[str, ...]:
    # Old accelerate imports pkg_resources, which newer setuptools lacks.
    return (
        f"transformers=={transformers}",
        f"peft=={peft}",
        f"accelerate=={accelerate}",
        "setuptools==80.9.0",
        *others,
    )


def site_packages(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))


def empty_environment(folder: Path) -> Path:
    venv.create(folder, symlinks=True, clear=True)
    return folder / "bin" / "python"


def torch_environment(folder: Path) -> Path:
    """The interpreter of a new environment that has the borrowed torch alone."""
    python = empty_environment(folder)
    (site_packages(folder) / "torch.pth").write_text(f"{shared_torch()}\n")
    (folder / OVERRIDES).write_text("torch; sys_platform == 'never'\n")
    return python


def stack(*requirements: str) -> Path:
    """The interpreter of an environment with these requirements installed."""
    folder = ROOT / ("_".join(requirements).replace("==", "-") or "torch-only")
    ROOT.mkdir(exist_ok=True)
    with (ROOT / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run side by side
        if not (folder / "complete").exists():
            _build(folder, requirements)
    return folder / "bin" / "python"


def _build(folder: Path, requirements: tuple[str, ...]) -> None:
    python = torch_environment(folder)
    if requirements:
        install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", str(python)]
        subprocess.run([*install, "--overrides", OVERRIDES, *requirements], check=True, cwd=folder)
    (folder / "complete").touch()


def shared_torch() -> Path:
    """A folder of links to torch and what it requires, and to nothing else of this environment."""
    folder = ROOT / "shared-torch"
    folder.mkdir(parents=True, exist_ok=True)
    for distribution in _with_requirements("torch"):
        for top in {file.parts[0] for file in distribution.files or []} - {"..", "__pycache__"}:
            if not os.path.lexists(folder / top):
                (folder / top).symlink_to(str(distribution.locate_file(top)))
    return folder


def _with_requirements(name: str) -> list[importlib.metadata.Distribution]:
    found, seen, queue = [], set(), [(name, "")]
    while queue:
        name, extra = wanted = queue.pop()
        if wanted in seen:
            continue
        seen.add(wanted)
        found.append(importlib.metadata.distribution(name))
        for requirement in map(Requirement, found[-1].requires or []):
            if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
                queue += [
                    (canonicalize_name(requirement.name), wanted_extra) for wanted_extra in requirement.extras or [""]
                ]
    return found


if __name__ == "__main__":
    print(stack(*sys.argv[1:]))
