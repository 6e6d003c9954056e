"""A fix as lines to paste."""

import re
import shlex
from collections.abc import Iterator, Sequence

from envdoctor.advice.upgrade_steps import smallest_steps
from envdoctor.model.environment import Environment
from envdoctor.model.finding import OPTION_LISTS, Fix
from envdoctor.model.versions import Placement, place

_TORCH_INDEX = "https://download.pytorch.org/"
# In an isolated build these would be compiled against a torch of pip's choosing, and the cache has the last build.
_BUILT_AGAINST_TORCH = ("flash-attn", "mamba-ssm", "causal-conv1d", "transformer-engine", "auto-gptq")
_BUILD_HERE = ("--no-build-isolation", "--no-cache-dir")


def commands(fix: Fix, environment: Environment) -> list[str]:
    if fix.manual:
        return []
    lines = list(_package_lines(fix, environment))
    if lines and environment.installer != "uv" and environment.lacks("pip"):
        lines.insert(0, command_line([environment.interpreter or "python", "-m", "ensurepip"], environment))
    if lines and environment.externally_managed:
        lines.insert(0, "# The system manages this Python, and pip will refuse: use a virtual environment")
    for name, value in fix.env.items():
        lines.append(command_line(["unset", name] if value is None else ["export", f"{name}={value}"], environment))
    return lines + [_addition(name, value, environment) for name, value in fix.env_add.items()]


def pip_words(environment: Environment, verb: str, *arguments: str) -> list[str]:
    python = environment.interpreter or "python"
    start = ["uv", "pip", verb, "--python", python] if environment.installer == "uv" else [python, "-m", "pip", verb]
    return [*start, *arguments]


def _package_lines(fix: Fix, environment: Environment) -> Iterator[str]:
    if fix.remove:
        yes = [] if environment.installer == "uv" else ["-y"]  # or the next pasted line would answer pip's question
        yield command_line(pip_words(environment, "uninstall", *fix.remove, *yes), environment)
    wanted = {_name(text): text for text in fix.install}
    if fix.reinstall and "torch" in wanted:
        # Never with --no-deps: NVIDIA's wheels are part of torch, and `keep` holds the rest still.
        as_installed = [name for name, text in wanted.items() if _is_bare(text) and not environment.lacks(name)]
        named = [text for name, text in wanted.items() if name not in as_installed]
        yield from _install(named, ["--force-reinstall"], fix, environment, as_installed)
    elif fix.reinstall:
        yield from _reinstall(wanted, fix, environment)
    elif wanted:
        yield from _install(smallest_steps(fix, environment), _upgrade_options(fix, environment), fix, environment)
    for text in fix.rebuild:
        yield from _reinstall({_name(text): text}, Fix(""), environment)


def _reinstall(wanted: dict[str, str], fix: Fix, environment: Environment) -> Iterator[str]:
    """Only the release that is there is forced, and that alone. Another is installed with its dependencies."""
    same, unknown, other = [], [], []
    for name, text in wanted.items():
        bounds = re.sub(r"^[\w.-]+(\[.*\])?|\+.*|;.*", "", text)
        version = environment.packages.get(name)
        placement = place(version, bounds)
        if environment.lacks(name) or name in fix.remove or placement is Placement.OUTSIDE:
            other.append(text)
        elif placement is Placement.INSIDE and bounds.startswith("==") and "*" not in bounds:
            same.append(text)
        else:
            unknown.append(name)
            other.append(text)
    other += [text for text in same if "[" in text]  # an extra is a dependency
    if other:
        yield from _install(other, [], fix, environment)
    if same or unknown:
        alone = Fix("", index_url=fix.index_url)
        yield from _install(same, ["--force-reinstall", "--no-deps"], alone, environment, unknown)


def _install(
    requirements: list[str], options: list[str], fix: Fix, environment: Environment, as_installed: Sequence[str] = ()
) -> Iterator[str]:
    """`as_installed` are packages to install at whichever version they have."""
    names = {*map(_name, requirements), *as_installed}
    pins = [text for text in fix.keep if not _is_bare(text)]
    if names.intersection(_BUILT_AGAINST_TORCH) or ("deepspeed" in names and "--no-deps" in options):
        options = [*options, *_BUILD_HERE]
    options = [*options, *_index_options(fix, [*requirements, *pins], environment)]
    line = command_line(pip_words(environment, "install", *requirements, *pins, *options), environment)
    looked_up = [*as_installed, *filter(_is_bare, fix.keep)]
    if not looked_up:
        yield line
    elif environment.platform != "windows":
        listing = command_line(pip_words(environment, "list", "--format=freeze"), environment)
        pattern = "|".join(name.replace("-", ".") for name in looked_up)
        yield f"{line} $({listing} | grep -iE {shlex.quote(f'^({pattern})==')})"
    else:  # cmd.exe has no way to put one command's output into another
        yield f"# {line} {' '.join(f'{name}==VERSION' for name in looked_up)}"
        yield "# Write in the installed versions, from pip list, and leave out what is not installed"


def _index_options(fix: Fix, requirements: list[str], environment: Environment) -> list[str]:
    if fix.index_url is None:
        return []
    # PyTorch's index has little else than its own builds, which their tags tell from PyPI's.
    is_there = re.compile(r"(torch(vision|audio)?|xformers)==").match
    all_there = all(map(is_there, requirements)) and not any(map(_is_bare, fix.keep))
    if all_there or not fix.index_url.startswith(_TORCH_INDEX):
        return ["--index-url", fix.index_url]
    strategy = ["--index-strategy", "unsafe-best-match"] if environment.installer == "uv" else []
    return ["--extra-index-url", fix.index_url, *strategy]


def _upgrade_options(fix: Fix, environment: Environment) -> list[str]:
    """Any installed release satisfies a bare name, so a fix that asks for a newer one must tell the installer."""
    bare = list(filter(_is_bare, fix.install))
    if not (fix.upgrade and bare):
        return []
    # uv's --upgrade would move their dependencies too, torch among them.
    return [f"--upgrade-package={name}" for name in bare] if environment.installer == "uv" else ["--upgrade"]


def _addition(name: str, value: str, environment: Environment) -> str:
    """Adds to a list and keeps what it holds. An empty entry in a path would stand for the working directory."""
    if environment.platform == "windows":
        text = f"%{name}%{OPTION_LISTS[name]}{value}" if name in OPTION_LISTS else f"{value};%{name}%"
        extend, start = (command_line(["export", f"{name}={each}"], environment) for each in (text, value))
        return f"if defined {name} ({extend}) else ({start})"
    if name in OPTION_LISTS:
        return f'export {name}="${{{name}:+${name}{OPTION_LISTS[name]}}}"{_quoted(value)}'
    return f'export {name}={_quoted(value)}"${{{name}:+:${name}}}"'


def _name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def _is_bare(requirement: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+", requirement))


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
