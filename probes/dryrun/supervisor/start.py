"""The script that envdoctor starts to supervise a job."""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2]))
    importlib.import_module("dryrun.supervisor.lifetime").supervise()
