"""Versions typed by hand, less those that were only tried, suggested or required."""

import re

from envdoctor.hardware.tables import gpu_named
from envdoctor.sources.pastes.claims import Claims, Trust
from envdoctor.sources.pastes.labels import read_system
from envdoctor.sources.pastes.lines import Line
from envdoctor.sources.pastes.listings import could_be_version
from envdoctor.sources.pastes.names import known_package

_WORD = r"(?<![\w/\\.=@$-])"
_MENTION = re.compile(
    _WORD + r"((?:flash |hf |llama )?[a-z][a-z_-]{1,30}?)(?:'s)?(?: version| ver\.?)?(?: is)?(?: ?(?:==|[:=(]) ?|[ -])?"
    r"(v?\d{1,4}\.[\dx*][\w.+*]{0,50})(?![\w.+*/\\%-])(?: ?\+ ?| )?(cu\d{3}\b)?"
)
_GPU = re.compile(
    _WORD + r"(?:([1-9]\d?) ?[x\u00d7*] ?|([1-9]\d?) )?(?:nvidia |geforce |tesla )*"
    r"((?:[rg]tx ?)?(?:[abhltv]\d{1,4}[sg]?|g[bh]\d00|[1-5]0[5-9]0)(?: ?ti| ada| laptop)?(?:[ -]\d\d ?gb?)?)s?"
    r"(?: ?[x\u00d7*] ?([1-9]\d?))?(?![\w/\\=:-]|\.\w)"
)
_SYSTEM = re.compile(r"\b(?:ubuntu|debian|centos|linux|wsl2?|windows|macos)\b(?: ?\d[\d.]*)?")
_WORTH_READING = re.compile(r"[a-z][ :=(-]{0,4}v?\d{1,4}\.[\dx*]|\b[abhltv]\d|[\dx ]0[5-9]0|tx")
_SENTENCE_END = re.compile(r"(?<=[^.][.!?;]) (?!\.)| (?=but |however|although|whereas|while )")
_CLAUSE_END = re.compile(r", ?| (?=\((?:[a-z]+ ){2})| and (?=(?:i|it|we|also|then|now) )")
_NEGATED_SUCCESS = re.compile(r"(?:\b(?:does|do|did|is|wo)n'?t|\bnot|no longer|stopped|never) work\w*")
_HEDGE = re.compile(
    r"\b(?:tr(?:y|ied|ying)(?! to (?!use|install))|work(?:s|ed|ing)|(?:down|up)grad\w+|updat\w+|requir(?!ements)\w+|"
    r"needs?|needed|should|must|suggest\w*|recommend\w*|please|(?:un|re)?install(?:ing)?|before|previous\w*|earlier|"
    r"since|until|used to|was|had|removed|deprecated|built|compiled|least|later|newer|older|above|below|higher|"
    r"lower|if|unless|support\w*|\w*compatible|fix\w*|solv\w+|fine(?![ -]?tun)|ok|introduced|added|releas\w+|revert\w*|"
    r"switch\w*|pin\w*|instead|or|not|only|expect\w*|can|could|will|would|collecting|downloading|"
    r"minimum|maximum|workaround)\b|[?<>~]|!="
)
_OWN_SETUP = re.compile(
    r"\b(?:(?:i|we)(?:'m| am|'re| are)?(?: currently| also| still)? (?:us(?:e|ing)|have|run|running|on)|my|our|"
    r"(?:fail\w*|crash\w*|breaks|broken|happens|occurs|error) (?:with|on|in|under|using))\b|"
    r"^(?:using|running|env\w*|versions?|setup|system|libraries|packages)\b"
)
_FILLER_WORDS = """
a an and the with on in is are of version versions using installed available info gpu gpus cuda cudnn single one
latest main currently both plus x rank
"""
_FILLER = frozenset(_FILLER_WORDS.split())
_PROGRAM_SPEAKS = re.compile(
    r"\w(?:Error|Exception|Warning)\b:|\b(?:WARN(?:ING)?|ERROR|DEBUG)\b|^(?:File \"|raise |[{#$!%])"
)
# As in "In PyTorch 2.6, the default changed", which is about nobody's machine.
_ABOUT_A_RELEASE = re.compile(r"(?:\(\d\) )?(?:in|with|on) (?!.*\b(?:i|my)\b)")
_UNIT = re.compile(r" ?(?:[mun]?s|sec\w*|[kmg]i?b|it/s|tflops|x)\b")
_CANNOT_REPRODUCE = re.compile(r"(?:n.t|not|unable to|not able to|failed to) (?:seem to )?repro")
_HEADING_OF_OTHERS = re.compile(
    r"\b(?:tr(?:y|ied)(?! to)|worked|suggest\w*|recommend\w*|downgrad\w+|fixed|solved|used to|previous\w*|built for)\b"
)


def ceiling_under(heading: str) -> Trust | None:
    """How far the versions listed under a line that ends in a colon are to be trusted."""
    heading = _NEGATED_SUCCESS.sub("fails", heading.lower()).rpartition(". ")[2]
    if _HEADING_OF_OTHERS.search(heading) and not re.search(r"\b(?:my|env\w*|here|fails)\b", heading):
        return None
    return Trust.ASIDE if re.search(r"\bworks\b|^\W*working\b", heading) else Trust.IMPORTED


def is_a_reply_that_works(text: str) -> bool:
    return "repro" in text and _CANNOT_REPRODUCE.search(text) is not None


def read_prose(line: Line, claims: Claims) -> bool:
    text = line.text.lower()
    if not _WORTH_READING.search(text) or _PROGRAM_SPEAKS.search(line.text):
        return False
    if not (any(known_package(match[1]) or "driver" in match[1] for match in _MENTION.finditer(text)) or _gpus(text)):
        return False
    found = False
    for sentence in _SENTENCE_END.split(_NEGATED_SUCCESS.sub("fails", text.replace("\u2019", "'"))):
        general = "," in sentence and _ABOUT_A_RELEASE.match(sentence)
        general = general or (sentence[-1:] == "." and _MENTION.fullmatch(sentence[:-1]))  # a wrapped message's end
        hedged = own = False  # both carry over to the rest of a list
        for clause in _CLAUSE_END.split(sentence):
            if _HEDGE.search(clause):
                hedged, own = True, False
            elif _OWN_SETUP.search(clause):
                hedged, own = False, True
            if not hedged and (own or (not general and _is_bare(clause))):
                found |= _read_clause(clause, claims, own)
                if (found or own) and (system := _SYSTEM.search(clause)):
                    read_system(system[0], claims, Trust.TYPED)
    return found


def _is_bare(clause: str) -> bool:
    """Is it no more than names and versions?"""
    rest = _SYSTEM.sub("", _GPU.sub("", _MENTION.sub("", re.sub(r"\[[^\[\]]*\]", "", clause))))
    return _FILLER.issuperset(re.findall("[a-z]+", rest))


def _gpus(clause: str) -> list[re.Match[str]]:
    return [match for match in _GPU.finditer(clause) if gpu_named(_model(match)).compute_capability]


def _model(match: re.Match[str]) -> str:
    return f"RTX {match[3]}" if match[3][0].isdigit() else match[3].upper()


def _read_clause(clause: str, claims: Claims, own: bool) -> bool:
    found = False
    for match in _MENTION.finditer(clause):
        version = match[2].lstrip("v")
        if _UNIT.match(clause, match.end(2)):
            continue
        if (name := known_package(match[1])) and could_be_version(version, name):
            tag = f"+{match[3]}" if match[3] and "+" not in version else ""
            claims.package(name, version + tag, Trust.TYPED)
            found = True
        elif match[1].endswith("driver") and (driver := re.match(r"\d{3}(?:\.\d+)+", version)):
            claims.fact("driver", driver[0], Trust.TYPED)
            found = True
    for match in _gpus(clause):
        # Alone, 3090 may be a step and L4 a layer.
        marked = match[1] or match[4] or re.search(r"tx|nvidia|tesla|gpu", clause)
        if marked or ((found or own) and re.search(r"\b(?:on|with|an?|using) $|^$", clause[: match.start()])):
            claims.gpus([gpu_named(_model(match))] * int(match[1] or match[2] or match[4] or 1), Trust.TYPED)
            found = True
    return found
