"""The manual as data: its pages, and the examples in them."""

import re
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.support.slurm import quoted

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
INSTALLING = re.compile(r"\b(pipx?|uv tool) (install|wheel)\b")  # tests/test_install.py runs these
_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
_PLACEHOLDERS = {
    "PATH": "envs/train",
    "LOG": "job.log",
    "FILE": "freeze.txt",
    "DIR": "site-rules",
    "ID": "driver-too-old",
}


class Command(NamedTuple):
    text: str
    shown: str = ""  # the output that the page gives


def blocks(*languages):
    found = (match for text in PAGES.values() for match in _FENCE.finditer(text))
    return [re.sub(rf"(?m)^{match[1]}", "", match[3]) for match in found if match[2] in languages]


def prose(text):
    return _FENCE.sub("", text)


def spans():
    """All that stands in backticks within sentences and tables."""
    found = (span for text in PAGES.values() for span in re.findall(r"`([^`]+)`", prose(text)))
    return sorted({" ".join(span.replace(r"\|", "|").split()) for span in found})


def commands():
    """Each distinct command line or script that starts envdoctor."""
    found = [*_in_scripts(), *_in_transcripts(), *_in_manifests(), *_in_sentences()]
    starting = (each for each in found if re.search(r"\benvdoctor(?![\w./:'\[-])", each.text))
    return sorted({each for each in starting if not INSTALLING.search(each.text)})


def _in_scripts():
    for block in blocks("sh", "bash", ""):
        lines = [block] if block.startswith("#!") else map(_typed, block.replace("\\\n", "").splitlines())
        yield from map(Command, lines)


def _in_transcripts():
    for block in blocks("console"):
        for entry in re.split(r"(?m)^\$ ", block.replace("\\\n", ""))[1:]:
            line, _, shown = entry.partition("\n")
            yield Command(_typed(line), shown)


def _in_manifests():
    for block in blocks("yaml"):
        yaml.safe_load(block)
        yield from (Command(quoted(*yaml.safe_load(words))) for words in re.findall(r"command: (\[.*\])", block))


def _in_sentences():
    for span in spans():
        if re.fullmatch(r"envdoctor [a-z]+", span):  # the name of a command
            yield Command(f"{span} --help")
        elif re.search(r"(^|\| |-m |^uvx .*|^pipx .*)envdoctor( |$)", span):
            yield Command(_typed(span))


def _typed(line):
    """Without its comment and optional parts, and with an example for each placeholder."""
    line = re.sub(r"(^|\s+)#.*| \[[^]]*\](\.\.\.)?", "", line)
    return re.sub(rf"(?<= )({'|'.join(_PLACEHOLDERS)})(?= |$)", lambda match: _PLACEHOLDERS[match[1]], line)
