"""Libraries that a job imports from a source folder, without their being installed."""

import os
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from msgspec.structs import replace

from envdoctor.frameworks import FRAMEWORKS
from envdoctor.model.environment import Environment, Origin

# The frameworks that are commonly cloned and run in place, with the names under which they have been imported.
_CLONED = {framework.package: framework.modules for framework in FRAMEWORKS if framework.run_from_source == "commonly"}
_PARENTS_TRIED = 4


def with_checkouts(
    environment: Environment, missing: Sequence[str], import_path: Sequence[str], job_files: Sequence[str]
) -> tuple[Environment, list[str]]:
    """Records which `missing` libraries are run from source, as editable installs. Each leaves a gap."""
    # What lies in site-packages without a record is the remains of an install.
    path = [folder for folder in import_path if PurePath(folder).name not in ("site-packages", "dist-packages")]
    gaps = {}
    for name in missing:
        # A framework's own scripts see to their path, so anywhere in its repository counts.
        folders = [*path, *_repository_folders(job_files)] if name in _CLONED else path
        sources = (f"{folder}/{module}/__init__.py" for module in _CLONED.get(name, [name]) for folder in folders)
        if any(map(os.path.isfile, sources)):
            gaps[name] = f"{name} is run from a source folder, so its version was not checked"
        elif name in _CLONED and environment.interpreter is None:
            gaps[name] = f"{name} is not among the packages: if it is not run from a checkout, it has to be installed"
    origins = environment.origins | dict.fromkeys(gaps, Origin("editable"))
    return replace(environment, origins=origins), list(gaps.values())


def _repository_folders(job_files: Sequence[str]) -> Iterator[str]:
    for name in job_files:
        for folder in [PurePath(), *list(PurePath(name).parents)[:_PARENTS_TRIED]]:
            yield from (str(folder), str(folder / "src"))
