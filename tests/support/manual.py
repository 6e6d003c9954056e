"""The manual as data: its pages, and the commands and code in them."""

import re
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.support.slurm import quoted
from tools.manual import pages, read_examples

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text(encoding="utf-8") for path in pages()}
EXAMPLES = [example for page in PAGES for example in read_examples(page)]
INSTALLING = re.compile(r"\b(pipx?|uv tool) (install|wheel)\b")  # the tests of installation run these
_STARTS_ENVDOCTOR = re.compile(r"\benvdoctor(?![\w./:'\[-])")
_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
_PLACEHOLDERS = {
    "PATH": "envs/train",
    "LOG": "job.log",
    "FILE": "freeze.txt",
    "COMMAND": "python train.py",
    "DIR": "site-rules",
    "ID": "driver-too-old",
}


class Command(NamedTuple):
    """A command line or script from the manual."""

    text: str


def blocks(*languages):
    """Returns the text of every code block in one of these languages."""
    fences = (match for text in PAGES.values() for match in _FENCE.finditer(text))
    return [re.sub(rf"(?m)^{match[1]}", "", match[3]) for match in fences if match[2] in languages]


def prose(text):
    """Returns the page without its code blocks."""
    return _FENCE.sub("", text)


def spans():
    """Returns everything that stands in backticks within sentences and tables."""
    found = (span for text in PAGES.values() for span in re.findall(r"`([^`]+)`", prose(text)))
    return sorted({" ".join(span.replace(r"\|", "|").split()) for span in found})


def commands():
    """Returns each distinct command line or script that starts envdoctor."""
    texts = {*_script_commands(), *_example_commands(), *_manifest_commands(), *_inline_commands()}
    return [Command(text) for text in sorted(texts) if _STARTS_ENVDOCTOR.search(text) and not INSTALLING.search(text)]


def _script_commands():
    for block in blocks("sh", "bash", ""):
        if block.startswith("#!"):
            yield block
        else:
            yield from map(_runnable, block.replace("\\\n", "").splitlines())


def _example_commands():
    return [example.command.replace("\\\n", "") for example in EXAMPLES]


def _manifest_commands():
    for block in blocks("yaml"):
        yaml.safe_load(block)  # the whole manifest must be valid too
        yield from (quoted(*yaml.safe_load(words)) for words in re.findall(r"command: (\[.*\])", block))


def _inline_commands():
    for span in spans():
        if re.fullmatch(r"envdoctor [a-z][a-z-]*( --)?", span):  # only the name of a command
            yield f"{span.removesuffix(' --')} --help"
        elif re.search(r"(^|\| |-m |^uvx .*|^pipx .*)envdoctor( |$)", span):
            yield _runnable(span)


def _runnable(line):
    """Returns the line without its comment and optional parts, and with a value for each placeholder."""
    line = re.sub(r"(^|\s+)#.*| \[[^]]*\](\.\.\.)?", "", line)
    return re.sub(rf"(?<= )({'|'.join(_PLACEHOLDERS)})(?= |$)", lambda match: _PLACEHOLDERS[match[1]], line)
