"""Finds libraries that a job imports from a source folder, without their being installed."""

import os
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from msgspec.structs import replace

from envdoctor.frameworks import FRAMEWORKS
from envdoctor.model.environment import Environment, Origin

# The frameworks that are commonly cloned and run in place, with the names under which they have been imported.
_CLONED_FRAMEWORKS = {
    framework.package: framework.modules for framework in FRAMEWORKS if framework.run_from_source == "commonly"
}
_MAX_PARENT_FOLDERS = 4


def with_checkouts(
    environment: Environment, missing: Sequence[str], import_path: Sequence[str], job_files: Sequence[str]
) -> tuple[Environment, list[str]]:
    """Records as editable installs the `missing` libraries that may run from source, and returns a gap for each."""
    # Code in site-packages that has no metadata is left over from an install, and is no checkout.
    path = [folder for folder in import_path if PurePath(folder).name not in ("site-packages", "dist-packages")]
    gaps = {}
    for name in missing:
        is_cloned = name in _CLONED_FRAMEWORKS
        # A framework's own scripts set up sys.path, so anywhere in its repository counts.
        folders = [*path, *_repository_folders(job_files)] if is_cloned else path
        modules = _CLONED_FRAMEWORKS.get(name, [name])
        if any(map(os.path.isfile, (f"{folder}/{module}/__init__.py" for module in modules for folder in folders))):
            gaps[name] = f"{name} is run from a source folder, so its version was not checked"
        elif is_cloned and environment.interpreter is None:
            gaps[name] = f"{name} is not among the packages: install it, unless the job runs it from a checkout"
    origins = environment.origins | dict.fromkeys(gaps, Origin("editable"))
    return replace(environment, origins=origins), list(gaps.values())


def _repository_folders(job_files: Sequence[str]) -> Iterator[str]:
    """Yields the folders that may hold the packages of the repository in which the job's files lie."""
    for name in job_files:
        for folder in [PurePath(), *list(PurePath(name).parents)[:_MAX_PARENT_FOLDERS]]:
            yield str(folder)
            yield str(folder / "src")
