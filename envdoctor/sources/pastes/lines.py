"""Splits a paste into plain lines, whatever a terminal, a browser or a mail client did to it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from envdoctor.runtime.escapes import INVISIBLE

FRAME = re.compile(r'File ".*", line \d')

_LINE_LIMIT = 2000
_LOOKALIKES = {
    "\uff1a": ":", "\uff0c": ",", "\u3001": ",", "\uff1b": ";", "\uff08": "(", "\uff09": ")", "\uff1d": "=",
    "\u3002": ". ", "\u00a0": " ", "&nbsp;": " ", "`": "", "**": "", "\\_": "_",
}  # fmt: skip
# Quoting, and the bullet or number of a list item.
_LEAD = re.compile(r"(?:> ?)*(?:([*+•-]|\d{1,2}[.)]) )?(?:[>*+•-] )*")
_RANK_PREFIX = re.compile(r"^(?:\[(?:rank|default)\d+\]: ?)+")
_TABLE_ROW = re.compile(r"\| ?([^|:]{1,40}?):? ?\| ?([^|]+?) ?\|")
# Where a report that lost its line ends is split again.
_COLLECT_ENV_LABELS = (
    "PyTorch version|Is debug build|CUDA used to build PyTorch|ROCM used to build PyTorch|OS|GCC version|"
    "Clang version|CMake version|Libc version|Python version|Python platform|Is CUDA available|CUDA runtime version|"
    r"CUDA_MODULE_LOADING set to|GPU models and configuration|GPU \d+|Nvidia driver version|cuDNN version|"
    "Is XPU available|HIP runtime version|MIOpen runtime version|Is XNNPACK available|CPU|vLLM Version|"
    "Neuron SDK Version|vLLM Build Flags|Versions of relevant libraries"
)
_LOST_LINE_END = re.compile(
    rf" (?=(?:{_COLLECT_ENV_LABELS}) ?:|\[(?:pip3?|conda)\] )| - (?=[A-Za-z][\w ()?/-]{{1,50}}:)"
)
_FLATTENED = re.compile(r"\[(?:pip3?|conda)\] .* \[|(?:ersion|PyTorch|configuration|config|Platform|OS) ?: .*: ")


class PasteLine(NamedTuple):
    """One line of a paste that is not blank."""

    number: int  # blank lines and code fences are not counted
    text: str  # with single spaces, and without quoting or a bullet
    bullet: str
    padded: bool  # it was laid out in columns


def plain_lines(text: str) -> Iterator[PasteLine]:
    """The lines of a paste. A row of a two-column Markdown table becomes `label: value`."""
    text = INVISIBLE.sub("", text)
    for lookalike, plain in _LOOKALIKES.items():
        text = text.replace(lookalike, plain)
    number = 0
    for raw in re.split(r"[\r\n]+", text):
        whole = " ".join(raw.split())
        padded = "  " in raw[:_LINE_LIMIT].strip("> \t")
        parts = _LOST_LINE_END.split(whole) if _FLATTENED.search(whole[:400]) else [whole]
        for part in parts:
            part = _RANK_PREFIX.sub("", part[:_LINE_LIMIT])
            lead = _LEAD.match(part)
            assert lead
            if content := part[lead.end() :]:
                if row := _TABLE_ROW.fullmatch(content):
                    content = f"{row[1]}: {row[2]}"
                number += 1
                yield PasteLine(number, content, lead[1] or "", padded)
