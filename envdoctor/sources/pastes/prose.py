"""Reads versions and GPUs in sentences, apart from those that were only tried, suggested or required."""

import re

from envdoctor.hardware.gpu_models import gpu_named
from envdoctor.model.environment import Gpu
from envdoctor.sources.pastes.claims import Claims, Trust
from envdoctor.sources.pastes.labels import read_system
from envdoctor.sources.pastes.lines import PasteLine
from envdoctor.sources.pastes.names import could_be_version, known_package

_WORD_START = r"(?<![\w/\\.=@$-])"
# A name, its version, and a CUDA tag if one follows.
_MENTION = re.compile(
    _WORD_START
    + r"((?:flash |hf |llama )?[a-z][a-z_-]{1,30}?)(?:'s)?(?: version| ver\.?)?(?: is)?(?: ?(?:==|[:=(]) ?|[ -])?"
    r"(v?\d{1,4}\.[\dx*][\w.+*]{0,50})(?![\w.+*/\\%-])(?: ?\+ ?| )?(cu\d{3}\b)?"
)
_COUNT_WORDS = {"one": 1, "two": 2, "dual": 2, "three": 3, "four": 4, "six": 6, "eight": 8}
_GPU = re.compile(
    _WORD_START
    + rf"""(?: (?P<times>[1-9]\d?)[ ]?[x\u00d7*][ ]? | (?P<number>[1-9]\d?|{"|".join(_COUNT_WORDS)})[ ] )?
    (?:nvidia[ ]|geforce[ ]|tesla[ ]|quadro[ ])*
    (?P<model>
        (?:[rg]tx[ ]?)? (?:[abhltv]\d{{1,4}}[sg]?|g[bh]\d00|[1-5]0[5-9]0) (?:[ ]?ti|[ ]ada|[ ]laptop|[ ]super){{0,2}}
        (?P<variant>  # as in A100-SXM4-40GB, H100 80GB HBM3 and A100 (40GB)
            (?:[ -](?:sxm\d?|pcie|nvl|hbm\de?|\d{{2,3}}[ ]?gb?) | [ ]?\(\d{{2,3}}[ ]?gb?\)){{0,3}}
        )
    )s?
    (?:[ ]?[x\u00d7*][ ]?(?P<times_after>[1-9]\d?))?
    (?![\w/\\=:-]|\.\w)""",
    re.VERBOSE,
)
_BEFORE_A_GPU = re.compile(r"\b(?:on|with|an?|single|using) $|^$")
_SYSTEM = re.compile(r"\b(?:ubuntu|debian|centos|linux|wsl2?|windows|macos)\b(?: ?\d[\d.]*)?")
# A quick test that spares most lines the other patterns.
_WORTH_READING = re.compile(r"[a-z][ :=(-]{0,4}v?\d{1,4}\.[\dx*]|\b[abhltv]\d|[\dx ]0[5-9]0|tx")
_SENTENCE_END = re.compile(r"(?<=[^.][.!?;]) (?!\.)| (?=but |however|although|whereas|while )")
_CLAUSE_END = re.compile(r", ?| (?=\((?:[a-z]+ ){2})| and (?=(?:i|it|we|also|then|now) )")
_NEGATED_SUCCESS = re.compile(r"(?:\b(?:does|do|did|is|wo)n'?t|\bnot|no longer|stopped|never) work\w*")
# Words which show that a clause is about something other than what is installed now.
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
_PROGRAM_OUTPUT = re.compile(
    r"\w(?:Error|Exception|Warning)\b:|\b(?:WARN(?:ING)?|ERROR|DEBUG)\b|^(?:File \"|raise |[{#$!%])"
)
# As in "In PyTorch 2.6, the default changed", which is about nobody's machine.
_ABOUT_A_RELEASE = re.compile(r"(?:\(\d\) )?(?:in|with|on) (?!.*\b(?:i|my)\b)")
_UNIT = re.compile(r" ?(?:[mun]?s|sec\w*|[kmg]i?b|it/s|tflops|x)\b")
_CANNOT_REPRODUCE = re.compile(r"(?:n.t|not|unable to|not able to|failed to) (?:seem to )?repro")
_HEADING_OF_OTHER_SETUP = re.compile(
    r"\b(?:tr(?:y|ied)(?! to)|worked|suggest\w*|recommend\w*|downgrad\w+|fixed|solved|used to|previous\w*|built for)\b"
)


def trust_under_heading(heading: str) -> Trust | None:
    """How far the versions listed under a line that ends in a colon are trusted. None drops them."""
    heading = _NEGATED_SUCCESS.sub("fails", heading.lower()).rpartition(". ")[2]
    if _HEADING_OF_OTHER_SETUP.search(heading) and not re.search(r"\b(?:my|env\w*|here|fails)\b", heading):
        return None
    return Trust.OTHER_SETUP if re.search(r"\bworks\b|^\W*working\b", heading) else Trust.IMPORTED


def says_cannot_reproduce(text: str) -> bool:
    return "repro" in text and _CANNOT_REPRODUCE.search(text) is not None


def read_prose(line: PasteLine, claims: Claims) -> bool:
    """Adds what the line's sentences say of the writer's own setup. Returns whether they say anything."""
    text = line.text.lower()
    if not _WORTH_READING.search(text) or _PROGRAM_OUTPUT.search(line.text):
        return False
    names_a_version = any(known_package(match[1]) or "driver" in match[1] for match in _MENTION.finditer(text))
    if not (names_a_version or _known_gpus(text)):
        return False
    found = False
    for sentence in _SENTENCE_END.split(_NEGATED_SUCCESS.sub("fails", text.replace("\u2019", "'"))):
        is_general = _is_general(sentence)
        hedged = own_setup = False  # both carry over to the rest of a list
        for clause in _CLAUSE_END.split(sentence):
            if _HEDGE.search(clause):
                hedged, own_setup = True, False
            elif _OWN_SETUP.search(clause):
                hedged, own_setup = False, True
            if hedged or not (own_setup or (not is_general and _is_bare(clause))):
                continue
            found |= _read_versions(clause, claims)
            found |= _read_gpus(clause, claims, about_a_setup=found or own_setup)
            if (found or own_setup) and (system := _SYSTEM.search(clause)):
                read_system(system[0], claims, Trust.TYPED)
    return found


def _is_general(sentence: str) -> bool:
    """Whether a sentence is about a release, and not about anybody's machine."""
    ends_a_wrapped_message = sentence.endswith(".") and _MENTION.fullmatch(sentence[:-1])
    return bool(ends_a_wrapped_message or ("," in sentence and _ABOUT_A_RELEASE.match(sentence)))


def _is_bare(clause: str) -> bool:
    """Whether a clause holds no more than names and versions."""
    rest = re.sub(r"\[[^\[\]]*\]", "", clause)
    for pattern in (_MENTION, _GPU, _SYSTEM):
        rest = pattern.sub("", rest)
    return _FILLER.issuperset(re.findall("[a-z]+", rest))


def _read_versions(clause: str, claims: Claims) -> bool:
    found = False
    for match in _MENTION.finditer(clause):
        version = match[2].lstrip("v")
        if _UNIT.match(clause, match.end(2)):
            continue
        if (name := known_package(match[1])) and could_be_version(version, name):
            tag = f"+{match[3]}" if match[3] and "+" not in version else ""
            claims.add_package(name, version + tag, Trust.TYPED)
            found = True
        elif match[1].endswith("driver") and (driver := re.match(r"\d{3}(?:\.\d+)+", version)):
            claims.add_fact("driver", driver[0], Trust.TYPED)
            found = True
    return found


def _read_gpus(clause: str, claims: Claims, *, about_a_setup: bool) -> bool:
    found = False
    for match, gpu in _known_gpus(clause):
        # With nothing else to show that it is a GPU, 3090 may be a step and L4 a layer.
        is_gpu = match["times"] or match["times_after"] or match["variant"] or re.search("tx|nvidia|tesla|gpu", clause)
        if is_gpu or ((about_a_setup or found) and _BEFORE_A_GPU.search(clause[: match.start()])):
            typed_count = match["times"] or match["number"] or match["times_after"] or "1"
            count = _COUNT_WORDS.get(typed_count) or int(typed_count)
            claims.add_gpu_list([gpu] * count, Trust.TYPED)
            found = True
    return found


def _known_gpus(clause: str) -> list[tuple[re.Match[str], Gpu]]:
    """The GPUs of known models that a clause names, each with its match."""
    gpus = []
    for match in _GPU.finditer(clause):
        model = match["model"].upper()
        gpu = gpu_named(f"RTX {model}" if model[0].isdigit() else model)
        if not gpu.compute_capability:  # T4s is a plural, unlike L40S
            gpu = gpu_named(model.removesuffix("S"))
        if gpu.compute_capability:
            gpus.append((match, gpu))
    return gpus
