"""Hides the strings that a job's source lines and exceptions quote: rows of its data, and credentials."""

import re

from envdoctor.redaction.patterns import is_secret_name
from envdoctor.redaction.secrets import SECRET
from envdoctor.redaction.settings import HIDDEN
from envdoctor.redaction.shipped_words import is_known_text

# An apostrophe opens no string. A headline may cut one short.
_STRING = re.compile(
    r"""(?<![\w'"]) (?P<opening> [bfr]{0,2} (?P<quote>['"]) )
    (?P<text> (?: \\. | (?<=\w)'(?=\w) | (?!(?P=quote))[^\\\n] ){0,500} )
    (?P<closing> (?P=quote) | \\?$ )""",
    re.VERBOSE | re.MULTILINE,
)
# A key, a class, a flag or a path: what the reader needs in order to find the fault.
_NAME = re.compile(r"(?=.*[A-Za-z])[\w./<>~*:=+|{}\[\]-]{1,200}", re.ASCII)
_LONG_NUMBER = re.compile(r"(?:\d[ -]?){7}")
_SIGNS_IN = re.compile(r"(?i:log_?in|auth(?:enticate)?|connect|credentials?|client)(?:\(|=\()[^()]{0,300}$")
_VARIABLE_BEFORE_DEFAULT = re.compile(r"""\(['"]([\w-]{1,80})['"], ?(?:default=)?$""")
_PLACEHOLDER = re.compile(r"<\w+>")


def without_private_strings(text: str) -> str:
    """Hides each quoted string that is neither a name nor made of known words, and each that may be a credential."""
    return _STRING.sub(lambda match: match["opening"] + _shown(match) + match["closing"], text)


def _shown(match: re.Match[str]) -> str:
    text = match["text"]
    if is_known_text(text) and not _LONG_NUMBER.search(text):
        return text
    before = match.string[max(match.start() - 400, 0) : match.start()]
    variable = _VARIABLE_BEFORE_DEFAULT.search(before)
    if (_SIGNS_IN.search(before) or (variable and is_secret_name(variable[1]))) and not _PLACEHOLDER.search(text):
        return SECRET
    return text if _NAME.fullmatch(text) else HIDDEN
