"""The script that the inspected interpreter runs. It loads the probes as a package without touching sys.path."""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("envdoctor_probes", here.parent / "__init__.py")
    assert spec
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module("envdoctor_probes.support.loaded").watch_variables()
    role = "rehearsal.rank" if sys.argv[1:] == ["rank"] else "support.worker"
    importlib.import_module(f"envdoctor_probes.{role}").serve()
