"""Runs each scenario of a job in one process, and records what it returned or raised."""

import json
import os
import traceback
from pathlib import Path

_results = {}


def scenario(function):
    try:
        _results[function.__name__] = function()
    except BaseException as error:
        traceback.print_exc()
        _results[function.__name__] = f"{type(error).__name__}: {error}"
    Path(f"results-{os.environ.get('RANK', '0')}.json").write_text(json.dumps(_results, default=str))
