"""Installs the dry run's hook as Python starts, after any sitecustomize that this one hides."""

import importlib
import importlib.util
import os
import sys


def _start() -> None:
    # pathlib is not loaded yet, and a program that the job runs may be any Python.
    own_folder = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120
    sys.path[:] = [entry for entry in sys.path if entry != own_folder]
    own_module = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, own_module)  # the import that is under way looks for it
        if sys.version_info >= (3, 8) and "ENVDOCTOR_DRY_RUN" in os.environ:
            _install_hook(os.path.dirname(os.path.dirname(own_folder)))  # noqa: PTH120


def _install_hook(probes_folder: str) -> None:
    spec = importlib.util.spec_from_file_location("envdoctor_probes", probes_folder + "/__init__.py")
    assert spec
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module("envdoctor_probes.dryrun.hook").install()


if __name__ == "sitecustomize":
    _start()
