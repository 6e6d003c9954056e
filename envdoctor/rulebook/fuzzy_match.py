"""Is a message a known one that somebody cut short or typed again?"""

import re
from collections.abc import Iterable
from functools import lru_cache

from envdoctor.model.rule import Symptom

_SHORTEST_PIECE = 20  # characters that a part must share with what the symptom matches
_STEP = _SHORTEST_PIECE // 2


def likeness(message: str, known: str, symptoms: Iterable[Symptom]) -> float:
    """The share of a symptom that the message shows, or 0. Letter case and punctuation are not compared."""
    ours, theirs = _plain(message), _plain(known)
    if not any(theirs[at : at + _STEP] in ours for at in range(0, len(theirs) - _STEP + 1, _STEP)):
        return 0  # spares compiling the patterns of nearly every rule
    start, shares = theirs.find(ours), [0.0]
    for symptom in symptoms:
        if symptom.frames or not (found := re.search(symptom.pattern or re.escape(symptom.message or ""), known)):
            continue
        telling = _plain(found[0])
        if len(telling) < _SHORTEST_PIECE:
            continue
        if start >= 0 and (first := theirs.find(telling)) >= 0:
            shared = min(first + len(telling), start + len(ours)) - max(first, start)
            shares.append(shared / len(telling) * (shared >= _SHORTEST_PIECE))
        elif f" {telling} " in f" {ours} ":
            shares.append(1)
    return max(shares)


@lru_cache(maxsize=64)
def _plain(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower().replace("n't", "nt")))
