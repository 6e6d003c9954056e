"""Which rules explain a failure, and which of them best?"""

import re
from collections.abc import Iterator, Sequence, Set
from functools import lru_cache
from typing import Literal, NamedTuple

from packaging.utils import canonicalize_name

from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.job import Job
from envdoctor.model.rule import Rule, Rules, Symptom
from envdoctor.rulebook.clauses import Clause
from envdoctor.rulebook.conditions import Judgement, judge
from envdoctor.rulebook.findings import already_done
from envdoctor.rulebook.fuzzy_match import likeness
from envdoctor.rulebook.pattern_search import search

MESSAGE_WINDOW = 4000  # characters; bounds the work of a site's pattern

# What speaks for a match, in points.
_ROOT, _LINE_BEHIND = 2.0, 5.0  # where it matched; a wrapper has none
_WORDS, _TELLING_LENGTH = 3.0, 60  # for a match of that many characters, and less for a shorter one
_FRAMES, _FRAMES_UNSEEN = 1.5, -2.0
_VERSION_MET, _OTHER_MET, _MET_AT_MOST = 2.0, 1.0, 4.0
_UNKNOWN, _UNKNOWN_BUT_PLAUSIBLE = -0.75, -0.25  # the second for job facts, and packages in the traceback
_NOTHING_KNOWN = -1.0  # it has conditions, and not one is known to hold
_CURE_ALREADY_THERE = -3.0
_CUT_SHORT = -20.0  # behind every match of a whole message

_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")  # forums curl them
# Lazy modules raise this in place of whatever went wrong, so its type says nothing.
_LAZY_IMPORT = re.compile(r"Failed to import \S+ because of the following error[^:]{0,60}: ?(.+)")
# Newer ones leave the cause out, and only the traceback above has it.
_CAUSE_HIDDEN = "Are this object's requirements defined correctly"
# torch.compile quotes the error that its compiler raised.
_COMPILER_RAISED = re.compile(r"(?:backend='[^']{1,60}' raised: )?(\w+): (.+)")
_COMPILER_ERRORS = ("BackendCompilerFailed", "InductorError")
# What Python and torch say of any number of bugs.
_STOCK_MESSAGE = re.compile(
    r"values to unpack|'NoneType' (?:object )?is not|index out of range|division by zero"
    r"|maximum recursion|illegal memory access|must match the size of tensor|to be on the same device"
    r"|is invalid for input of size|shapes cannot be multiplied"
)


class Match(NamedTuple):
    rule_id: str
    judgement: Judgement
    points: float
    line: str | None = None  # of the log, where that matched and not the exception


class _Place(NamedTuple):
    """One link of a chain, or a line before it, as symptoms see it."""

    types: tuple[str, ...]  # none for a bare message, which any type may have had
    message: str
    frames: tuple[str, ...]
    points: float
    line: str | None = None


class _Fit(NamedTuple):
    points: float
    line: str | None
    needs: Literal["nothing", "a fact", "a version", "all facts"] = "nothing"
    unseen: str | None = None  # what a fuller traceback would have to show


def matching_rules(rules: Rules, failure: Failure, environment: Environment, job: Job) -> list[Match]:
    """The rules whose symptom matches and which the facts do not rule out, best first."""
    places = list(_places(failure))
    involved = {canonicalize_name(frame.file.partition("/")[0]) for link in failure.chain() for frame in link.frames}
    in_use = _libraries_in_use(job)
    found = []
    for rule_id, rule in rules.items():
        fits = [fit for symptom in rule.symptom for place in places if (fit := _fit(symptom, place, in_use))]
        fits = fits or list(_pieces(rule, places))
        if not fits or (judgement := judge(rule.when, environment, job, rule.unless)).truth is False:
            continue
        if not (fits := [fit for fit in fits if _is_supported(fit, judgement)]):
            continue
        fit = max(fits, key=lambda fit: (not fit.unseen, fit.points))
        if fit.unseen:
            judgement = Judgement(None, judgement.met, (*judgement.open, Clause("traceback", None, fit.unseen)))
        points = fit.points + _facts_points(rule, judgement, environment, involved)
        found.append(Match(rule_id, judgement, points, fit.line))
    return sorted(found, key=lambda match: -match.points)


def _libraries_in_use(job: Job) -> tuple[str, ...]:
    """Those that the job is said to run on. Every job has transformers, so that one tells nothing."""
    stated = (job.without_assumptions().facts.get(key) for key in ("framework", "distributed"))
    return tuple(str(name) for name in stated if name not in (None, "transformers"))


def _is_supported(fit: _Fit, judgement: Judgement) -> bool:
    """The less of a symptom is seen, the more the facts must say."""
    has_version = any(clause.kind == "package" for clause in judgement.met)
    return {
        "nothing": True,
        "a fact": bool(judgement.met) or not judgement.open,
        "a version": has_version,
        "all facts": has_version and bool(judgement.truth),
    }[fit.needs]


def hides_its_cause(link: Failure) -> bool:
    return _CAUSE_HIDDEN in _folded(link.message)


def _places(failure: Failure) -> Iterator[_Place]:
    for link in failure.chain():
        if link.cause and hides_its_cause(link):
            continue
        types, message = (link.exception,) * bool(link.exception), link.message
        if re.fullmatch(r"SIG[A-Z]+", link.exception):  # a probe's death, which a log would show as a Signal
            types, message = (*types, "Signal"), f"killed by {link.exception}: {message}"
        yield _Place(types, _folded(message), _spelled_frames(link), 0 if link.cause else _ROOT)
        if not link.cause and (inner := _LAZY_IMPORT.match(_folded(message))):
            yield _Place((), inner[1], _spelled_frames(link), _ROOT)
        if link.exception in _COMPILER_ERRORS and (inner := _COMPILER_RAISED.match(_folded(message))):
            yield _Place((inner[1],), inner[2], _spelled_frames(link), _ROOT)
    for line in failure.preceded_by:
        yield _Place((), _folded(line), _spelled_frames(failure.root), _LINE_BEHIND, line)


def _folded(message: str) -> str:
    return " ".join(message[:MESSAGE_WINDOW].translate(_STRAIGHT_QUOTES).split())


def _spelled_frames(link: Failure) -> tuple[str, ...]:
    return tuple(f"{frame.file}:{frame.function}" for frame in link.frames)


def _fit(symptom: Symptom, place: _Place, in_use: tuple[str, ...]) -> _Fit | None:
    if symptom.exception and place.types and symptom.exception not in place.types:
        return None
    # Markdown takes backticks for markup, so they are gone from a message that is copied from a page.
    if symptom.message and symptom.message.replace("`", "") not in place.message.replace("`", ""):
        return None
    found = search(symptom.pattern, place.message) if symptom.pattern else None
    if symptom.pattern and not found:
        return None
    length = len(symptom.message or "") + len(found[0] if found else "")
    points = place.points + _WORDS * min(length / _TELLING_LENGTH, 1)
    if all(any(wanted in frame for frame in place.frames) for wanted in symptom.frames):
        stock = not symptom.frames and _is_stock(found[0] if found else symptom.message or "")
        return _Fit(points + _FRAMES * bool(symptom.frames), place.line, "a fact" if stock else "nothing")
    # A traceback that ends in a library may have been cut. One that ends in the user's own file is whole.
    if not length or (place.frames and "/" not in place.frames[-1]):
        return None
    unseen = f"the traceback passes through {' and '.join(symptom.frames)}"
    if not (place.frames or _is_stock(place.message)) and all(each.startswith(in_use) for each in symptom.frames):
        return _Fit(points + _FRAMES_UNSEEN, place.line, "a fact", unseen)
    return _Fit(points + _FRAMES_UNSEEN, place.line, "all facts" if place.frames else "a version", unseen)


def _pieces(rule: Rule, places: Sequence[_Place]) -> Iterator[_Fit]:
    """People quote part of a message, or type it again. The rule's examples have the whole of it."""
    for place in places:
        for example in rule.example if not _is_stock(place.message) else ():
            if example.fires and example.error and (share := likeness(place.message, example.error, rule.symptom)):
                unseen = f'the message is one like "{example.error}"'
                yield _Fit(_CUT_SHORT + _WORDS * share, place.line, "a fact", unseen)


@lru_cache(maxsize=64)
def _is_stock(text: str) -> bool:
    return bool(_STOCK_MESSAGE.search(text))


def _facts_points(rule: Rule, judgement: Judgement, environment: Environment, involved: Set[str]) -> float:
    met = sum(_VERSION_MET if clause.kind == "package" else _OTHER_MET for clause in judgement.met)
    unknown = sum(
        _UNKNOWN_BUT_PLAUSIBLE if clause.kind == "job" or clause.subject in involved else _UNKNOWN
        for clause in judgement.open
    )
    cured = bool(rule.fix) and already_done(rule.fix[0], environment)
    return min(met, _MET_AT_MOST) + unknown + _NOTHING_KNOWN * (bool(unknown) and not met) + _CURE_ALREADY_THERE * cured
