"""A fix as lines to paste."""

import re
import shlex
from functools import partial

from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix

_NEWER = re.compile(r"\b(?:upgrade|update|newer|newest|latest|later|current)\b", re.IGNORECASE)


def commands(fix: Fix, environment: Environment) -> list[str]:
    pip = partial(pip_words, environment)
    lines = [pip("uninstall", *fix.remove)] if fix.remove else []
    if fix.install:
        alone = fix.install != ("vllm",)  # which is reinstalled for the sake of the torch that it pins
        options = ["--force-reinstall", *["--no-deps"] * alone] if fix.reinstall else []
        options += _upgrade_options(fix, environment)
        if any(re.match(r"flash[-_]attn\b", text) for text in fix.install):  # it is built against the installed torch
            options += ["--no-build-isolation", "--no-cache-dir"]
        options += ["--index-url", fix.index_url] if fix.index_url else []
        lines.append(pip("install", *map(_smallest_step, fix.install), *options))
    if lines and environment.installer != "uv" and environment.lacks("pip"):
        lines.insert(0, [environment.interpreter or "python", "-m", "ensurepip"])
    lines += [["unset", name] if value is None else ["export", f"{name}={value}"] for name, value in fix.env.items()]
    text = [command_line(line, environment) for line in lines]
    managed = environment.externally_managed and (fix.install or fix.remove)
    return (
        ["# The system manages this Python, and pip will refuse: use a virtual environment", *text] if managed else text
    )


def pip_words(environment: Environment, verb: str, *arguments: str) -> list[str]:
    python = environment.interpreter or "python"
    start = ["uv", "pip", verb, "--python", python] if environment.installer == "uv" else [python, "-m", "pip", verb]
    return [*start, *arguments]


def _upgrade_options(fix: Fix, environment: Environment) -> list[str]:
    """Any installed release satisfies a bare name, so a fix that asks for a newer one must tell the installer."""
    bare = [text for text in fix.install if re.fullmatch(r"[\w.-]+", text)]
    if fix.reinstall or not bare or not _NEWER.search(fix.summary):
        return []
    # uv's --upgrade would move their dependencies too, torch among them.
    return [f"--upgrade-package={name}" for name in bare] if environment.installer == "uv" else ["--upgrade"]


def _smallest_step(requirement: str) -> str:
    """A bare `>=` would bring the newest release, which rarely works beside the rest of an older stack."""
    bound = re.fullmatch(r"(transformers|peft|accelerate|trl|bitsandbytes)>=(\d+)\.(\d+)(\.\d+)?", requirement)
    return f"{requirement},<{bound[2]}.{int(bound[3]) + 1}" if bound else requirement


def command_line(words: list[str], environment: Environment) -> str:
    return _windows_line(words) if environment.platform == "windows" else " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """A shell expands the ~ of a redacted path only outside quotes."""
    return f"~/{shlex.quote(word[2:])}" if word.startswith("~/") else shlex.quote(word)


def _windows_line(words: list[str]) -> str:
    """For cmd.exe, which knows only double quotes."""
    if words[0] in ("export", "unset"):
        words = ["set", words[1] if words[0] == "export" else f"{words[1]}="]
    bare = (word.replace('"', "'") for word in words)
    return " ".join(
        word if shlex.quote(word.replace("\\", "/")) == word.replace("\\", "/") else f'"{word}"' for word in bare
    )
