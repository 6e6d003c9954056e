"""The words that envdoctor ships in its rules and messages. They are public, so redaction leaves them alone."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec

from envdoctor.apidrift.record.releases import history
from envdoctor.runtime.shipped import shipped_folder

SMALL_WORD = r"(?:and|or|is|are|was|in|on|at|to|of|for|from|with|by|as|not|but|has|does|than|into|via|vs|if|the|a)\b"

_RUN = re.compile(r"[^\W_]+")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]")
_PLAIN_TEXT = re.compile(r"[\w\s.,:;/+'\"`()\[\]{}<>|=-]*")
_STRING_LITERAL = re.compile(r'"""[^\0]*?"""|#.*|"(.*?)(?<!\\)"|\'(.*?)\'')  # docstrings and comments give no group
_LINK_OR_PATH = re.compile(r"https?://\S+|(?<!\w)[/\\]\S+")
_LONGEST_SHORT_RUN = 3  # so few characters identify nobody


def pieces(text: str) -> list[str]:
    """The words and numbers of a name in any style: Qwen2Model and qwen_2_model both have three."""
    return _PIECE.findall(text)


def is_known_word(word: str) -> bool:
    return word.lower() in _vocabulary()


def is_known_text(text: str) -> bool:
    """Whether text is made of known words and numbers alone, as `model.layers.0.q_proj` and `AddBackward0` are."""
    return bool(_PLAIN_TEXT.fullmatch(text)) and all(map(_is_known_run, _RUN.findall(text)))


def _is_known_run(run: str) -> bool:
    if run.isdigit() or (len(run) <= _LONGEST_SHORT_RUN and run.isascii()) or is_known_word(run):
        return True
    parts = pieces(run)
    words = [part for part in parts if not part.isdigit()]
    short = [word for word in words if len(word) < 3]
    return (
        len(short) <= min(len(words) - 1, 1)
        and all(word in short or is_known_word(word) for word in words)
        and all(len(part) <= _LONGEST_SHORT_RUN for part in parts if part.isdigit())
    )


@cache
def is_model_family(word: str) -> bool:
    """Whether a word is a model type of transformers, with or without a number: llama, llama3 or qwen2_vl."""
    return word.lower().rstrip("0123456789._") in _model_families()


@cache
def library_owners() -> frozenset[str]:
    """The accounts on GitHub whose repositories the rules cite."""
    return frozenset(name.lower() for text in _rule_files() for name in re.findall(r"github\.com/([\w-]+)", text))


@cache
def shipped_rule_texts(rule_id: str) -> frozenset[str]:
    """Every string of a shipped rule, as a finding has it. Empty for any other id."""
    if not re.fullmatch(r"\w[\w.-]{0,100}", rule_id):
        return frozenset()
    tables = (msgspec.toml.decode(path.read_bytes()) for path in shipped_folder("rules").glob(f"*/{rule_id}.toml"))
    return frozenset(" ".join(text.split()) for table in tables for text in _strings(table))


def _strings(data: object) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _strings(item)


@cache
def _rule_files() -> list[str]:
    return [path.read_text("utf-8") for path in shipped_folder("rules").glob("*/*.toml")]


@cache
def _model_families() -> frozenset[str]:
    record = history("transformers")
    return frozenset(name.rstrip("0123456789._") for name in (record.index.model_types if record else ()))


@cache
def _vocabulary() -> frozenset[str]:
    """Every word of the rules and of the code's string literals. It is read from the files, so none can be missing."""
    package = Path(__file__).parent.parent
    sources = [
        path.read_text("utf-8") for folder in (package, shipped_folder("probes")) for path in folder.rglob("*.py")
    ]
    messages = [double or single for source in sources for double, single in _STRING_LITERAL.findall(source)]
    text = _LINK_OR_PATH.sub(" ", "\n".join([*_rule_files(), *messages, *_model_families()]))
    runs = set(_RUN.findall(text))
    return frozenset(word.lower() for word in (*runs, *pieces(" ".join(runs))))
