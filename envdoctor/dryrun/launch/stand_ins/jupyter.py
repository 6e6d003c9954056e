"""Stands in for the commands that execute a notebook. probes/dryrun/launchers/notebook/ runs its cells."""

import ast
import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from envdoctor.dryrun.launch.settings import CannotContinue
from envdoctor.dryrun.launch.stand_ins.call import Call

_RUN_CELLS = "from envdoctor_probes.dryrun.launchers.notebook.runner import main; main()"


def runs_notebook(words: Sequence[str]) -> bool:
    name = Path(words[0]).name
    executes = name in ("papermill", "jupyter-execute") or "--execute" in words or words[1:2] in (["execute"], ["run"])
    return executes and any(word.endswith(".ipynb") for word in words)


def jupyter(call: Call) -> list[str] | None:
    if not {"lab", "notebook", "server"}.isdisjoint(call.arguments[:1]):
        raise CannotContinue("the job starts a Jupyter server. Give envdoctor dry-run the notebook itself")
    if not runs_notebook(call.words):
        return None
    words = call.arguments
    notebook = next(
        word
        for before, word in zip(["", *words], words, strict=False)
        if word.endswith(".ipynb") and not word.startswith("-") and before != "--output"
    )
    python = call.python()
    if call.name != "papermill":
        return notebook_command(call, notebook, python=python, allow_errors="--allow-errors" in words)
    folder = words[words.index("--cwd") + 1] if "--cwd" in words[:-1] else "."
    return notebook_command(call, notebook, python=python, folder=folder, parameters=_parameters(words))


def notebook_command(
    call: Call,
    notebook: str,
    *,
    python: str | None = None,
    folder: str | None = None,
    parameters: dict[str, Any] | None = None,
    allow_errors: bool = False,
) -> list[str]:
    """Returns the command that runs the notebook. Jupyter starts its kernel in the notebook's own folder."""
    path = Path(notebook).absolute()
    request = {
        "notebook": str(path),
        "folder": folder or str(path.parent),
        "parameters": parameters or {},
        "allow_errors": allow_errors,
    }
    return [python or call.settings.interpreter, "-c", _RUN_CELLS, json.dumps(request, default=str)]


def _parameters(words: Sequence[str]) -> dict[str, Any]:
    """Returns the values that papermill is given. Those of -p and -r outrank those from YAML."""
    import yaml  # slow to import, and the router starts often

    from_yaml: dict[str, Any] = {}
    named: dict[str, Any] = {}
    for option, first, second in zip(words, words[1:], [*words[2:], ""], strict=False):
        if option in ("-p", "--parameters"):
            named[first] = _typed(second)
        elif option in ("-r", "--parameters_raw"):
            named[first] = second
        elif option in ("-f", "--parameters_file"):
            from_yaml |= yaml.safe_load(Path(first).read_bytes()) or {}
        elif option in ("-y", "--parameters_yaml"):
            from_yaml |= yaml.safe_load(first) or {}
        elif option in ("-b", "--parameters_base64"):
            from_yaml |= yaml.safe_load(base64.b64decode(first)) or {}
    return from_yaml | named


def _typed(text: str) -> object:
    if text in ("True", "False", "None"):
        return ast.literal_eval(text)
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text
