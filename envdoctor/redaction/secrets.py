"""Finds keys and tokens in text: those of a known form, and any that look random."""

import re

from envdoctor.redaction.shipped_words import is_known_word, pieces

SECRET = "<secret>"

_KNOWN_FORM = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        (?:hf|api_org|gh[pousr]|gsk|r8|npm|whsec|[sr]k_(?:live|test)|shpat|dop_v1|dckr_pat|lsv2_[ps][tk]|tgp_v1|hvs)
        [_.](?=[a-z]*[A-Z\d]|[a-z]{30})[A-Za-z0-9]{16,}[\w-]*
      | (?:github_pat_|glpat-|sk-|xai-|pplx-|xox[abeprs]-|xapp-|pypi-Ag|wandb_v1_|AIza|ya29\.|nvapi-|GOCSPX-|SG\.)
        [\w.-]{15,}[\w-]
      | A[KS]IA[A-Z0-9]{12,}
      | eyJ[\w-]{8,}(?:\.[\w-]+){0,4}=*  # a JSON web token
      | (?:hf|gh[pousr]|gsk|sk)[_-][A-Za-z0-9]+(?=\.\.\.)  # one that a headline cuts short
    )
    | -----BEGIN[A-Z ]{1,40}-----(?:[^-]|-(?!----))*(?:-----END[A-Z ]{1,40}-----)?""",
    re.VERBOSE,
)
# The value of an Authorization or Cookie header. Its group is the text before the value.
_HTTP_HEADER = re.compile(
    r"""(\b(?:Bearer|Basic)[ ]|(?i:authorization)['"]?[:=][ ]?b?['"]?\w{1,20}[ ])
        (?![A-Z]?[a-z]+(?![\w=+/-]|\.\w))[\w.~+/=-]{6,}
    | ((?i:\bcookie):[ ])[\w.-]{1,100}=[^\n'"]*""",
    re.VERBOSE,
)
_TOKEN = re.compile(r"(?<![A-Za-z0-9+/_-])[A-Za-z0-9+/_-]{8,}={0,2}")
_RUN = re.compile(r"[A-Za-z0-9]+")
_HEX = re.compile(r"[0-9a-f]+|[0-9A-F]+")
_BEFORE_A_COMMIT = re.compile(
    r"(?:(?i:commit|revision|\brev\b|\bgit\b)[\w ]{0,12}\W{0,4}|@|\+|"
    r"/(?:snapshots|commit|resolve|blob|tree|raw|archive)/|transformers_modules[/.][\w./-]{0,150})$"
)
_MANGLED_SYMBOL = re.compile(r"_{1,3}Z[A-Z\d]")
_UNPRONOUNCEABLE = re.compile(r"[^aeiouy]{4}|[aeiouy]{4}")


def has_key(text: str) -> bool:
    """Whether the text holds a key, of a known form or random."""
    return without_random_keys(text) != text or bool(_KNOWN_FORM.search(text))


def without_known_keys(text: str) -> str:
    """Hides the keys whose form a service publishes, and those in HTTP headers."""
    return _HTTP_HEADER.sub(lambda match: (match[1] or match[2]) + SECRET, _KNOWN_FORM.sub(SECRET, text))


def without_random_keys(text: str) -> str:
    """Hides long hexadecimal and random characters. Symbols, commits, memory addresses and names in code stay."""
    return _TOKEN.sub(_redact_token, text)


def _redact_token(match: re.Match[str]) -> str:
    token, text = match[0], match.string
    if _MANGLED_SYMBOL.match(token) or text.endswith("undefined symbol: ", 0, match.start()):
        return token
    runs = _RUN.findall(token)
    shortest = 12 if len(runs) < 3 else 20  # a long name in code may have one odd abbreviation
    is_phrase = len(runs) >= 3 and re.fullmatch(r"[a-z_-]+", token)
    has_random_run = not is_phrase and any(len(run) >= shortest and _is_random(run) for run in runs)
    if has_random_run or _is_base64(token, runs):
        return SECRET

    def redact_hex(run: re.Match[str]) -> str:
        start, end = match.start() + run.start(), match.start() + run.end()
        if not _is_hex_key(run[0], cut_short=text.startswith("...", end)):
            return run[0]
        is_commit = len(run[0]) <= 40 and _BEFORE_A_COMMIT.search(text, max(start - 200, 0), start)
        return run[0] if is_commit else SECRET

    return _RUN.sub(redact_hex, token)


def _is_hex_key(run: str, *, cut_short: bool) -> bool:
    if run.isdigit():
        return len(run) > 24
    if run.startswith("0x"):
        return len(run) > 20 and bool(_HEX.fullmatch(run, 2))
    return len(run) >= (8 if cut_short else 16) and not run.isalpha() and bool(_HEX.fullmatch(run))


def _is_random(run: str) -> bool:
    """Whether letters and digits look random. Hexadecimal does not count here, since it may be a commit."""
    if _HEX.fullmatch(re.sub(r"^(?:0x|git|g)", "", run)):
        return False
    parts = pieces(run)
    if len(parts) == 1:  # letters of one case, which are random if they have few vowels
        return len(run) >= 20 and sum(map(run.lower().count, "aeiou")) < len(run) * 0.28
    if len(run) >= 24 and re.search(r"[A-Za-z]\d{9}", run):
        return True
    if len(parts) < 5:
        return False
    if sum(part.isdigit() for part in parts) >= 4:
        return _is_noise(parts, 0.3)
    return _is_noise(parts, 0.5 if len(run) >= 20 else 0.7)


def _is_base64(token: str, runs: list[str]) -> bool:
    """Whether a token looks like base64, whose + / - and _ leave longer runs than those of Qwen/QwQ-32B-AWQ-W4A16."""
    if len(token) < 20 or max(map(len, runs), default=0) < 10:
        return False
    return 0.25 < sum(map(str.isupper, token)) / len(token) < 0.7 and _is_noise(pieces(token), 0.66)


def _is_noise(parts: list[str], share: float) -> bool:
    """Whether more than this share of the letters is in no word. It is about 0.8 in a key, and under 0.3 in a name."""
    words = [part for part in parts if not part.isdigit()]
    allowed = share * sum(map(len, words))
    odd = [word for word in words if len(word) < 4 or word.isupper() or _UNPRONOUNCEABLE.search(word.lower())]
    # The vocabulary is slow to load, so it is asked only if it can change the answer.
    if allowed < share * 8 or sum(map(len, odd)) <= allowed:
        return False
    return sum(len(word) for word in odd if len(word) < 3 or not is_known_word(word)) > allowed
