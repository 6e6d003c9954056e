"""Redacts running text: error messages, lines of a log, and findings that quote them."""

import getpass
import ipaddress
import os
import platform
import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from envdoctor.redaction import patterns
from envdoctor.redaction.literals import without_private_strings
from envdoctor.redaction.paths import (
    ELLIPSIS,
    LOCAL_HOSTS,
    PATH,
    URL,
    PathRedactor,
    is_interpreter,
    is_public_host,
    is_rooted,
    owners,
    reduced_url,
)
from envdoctor.redaction.secrets import SECRET, without_known_keys, without_random_keys
from envdoctor.redaction.settings import HIDDEN, SettingsRedactor
from envdoctor.redaction.shipped_words import SMALL_WORD, is_known_text, is_known_word, pieces

# Limits on the names and values that are looked for in every text, which keep that search linear.
_MOST_REMEMBERED = _LONGEST_REMEMBERED = 500


class TextRedactor:
    """Redacts the texts of one report. A user, host or secret that one of them reveals is hidden in all the others."""

    def __init__(self, texts: Collection[str], facts: Collection[str], models: Collection[str]) -> None:
        """`facts` are shown wherever they stand: versions, packages, the nodes of a job."""
        self._facts = facts
        self._fact_words = {word.lower() for fact in facts for word in pieces(fact)}
        self.paths = PathRedactor()
        self.settings = SettingsRedactor(self.paths, facts)
        for interpreter in filter(is_interpreter, texts):
            self.paths.interpreter(interpreter)
        self._models = [self.paths.model(model) for model in models]
        # The interpreter's and the model's paths are matched whole, whatever characters they hold.
        known_path = "|".join(_alternatives(self.paths.exceptions)) or "(?!)"
        self._url_or_path = re.compile(rf"(?P<url>{URL})|(?<![\w.~/-])(?:{known_path})(?![\w/\\-])|{PATH}")
        everything = "\n".join(texts)
        self._placeholders = self._names_in(everything)
        self._remembered: re.Pattern[str] | None = None
        for name, value in os.environ.items():
            if patterns.is_secret_name(name) and value in everything and not is_rooted(value):
                self.settings.hidden[value] = SECRET

    def remember_hidden_values(self) -> None:
        """From now on, the values that were hidden in a command or a config are hidden wherever they stand."""
        values = {}
        for value, placeholder in self.settings.hidden.items():
            is_pin = placeholder == SECRET and value.isdigit()
            is_in_use = value in self._facts or any(value in model for model in self._models)
            if len(value) >= 4 and not is_in_use and (is_pin or not is_known_text(value)):
                values[value.lower()] = placeholder
        self._placeholders = values | self._placeholders
        if either := "|".join(_alternatives(self._placeholders)):
            self._remembered = re.compile(rf"(?<![^\W_])(?<!<)(?:{either})(?![^\W_])", re.IGNORECASE)

    def quoted(self, text: str) -> str:
        """Redacts text that may hold anything."""
        text = without_known_keys(text)
        text = patterns.STRING_LIST.sub(self._redact_listed_command, text)
        text = patterns.COMMAND.sub(lambda match: self.settings.command(match[0], in_prose=True), text)
        text = self._without_locations(text)
        for pattern in patterns.SETTINGS:
            text = pattern.sub(self._redact_setting, text)
        text = self._without_labelled_secrets(text)
        for group, placeholder in ((patterns.HOSTS, "<host>"), (patterns.USERS, "<user>")):
            for pattern in group:
                text = pattern.sub(lambda match, placeholder=placeholder: self._redact_name(match, placeholder), text)  # type: ignore[misc]
        for pattern in patterns.PRIVATE_NAMES:
            text = pattern.sub(
                lambda match: match[0] if self._is_known(match["name"]) else _with_placeholder(match, HIDDEN), text
            )
        return self._without_identifiers(text)

    def quoted_from_job(self, text: str) -> str:
        """Redacts text that may also hold a line of the job's source, or a row of its data."""
        return without_private_strings(self.quoted(text))

    def advice(self, text: str) -> str:
        """Redacts envdoctor's own sentences. Their flags and settings stay, but they may name a path or a URL."""
        return self._without_identifiers(self._without_locations(without_known_keys(text)))

    def fact(self, text: str) -> str:
        """Redacts a version, a package or a choice. A paste may have put other text in its place."""
        if not re.fullmatch(r"[\w.+!*<>=,;'\"~()\[\] -]{0,100}", text):
            return self.quoted(text)
        return _without_device_ids(without_known_keys(text))

    def without_keys_and_names(self, text: str) -> str:
        """A last pass over what was left of a command, a config or a model's name."""
        return self.without_names(without_random_keys(without_known_keys(text)))

    def without_names(self, text: str) -> str:
        """Hides the users, hosts and values that any text of the report has revealed."""
        if not self._remembered:
            return text

        def hide(match: re.Match[str]) -> str:
            placeholder = self._placeholders.get(match[0].lower(), HIDDEN)
            is_word = placeholder in ("<user>", "<host>") and self._is_word(match[0], numbered=placeholder == "<user>")
            return match[0] if is_word else placeholder

        return self._remembered.sub(hide, text)

    def _names_in(self, text: str) -> dict[str, str]:
        """The users and hosts to hide everywhere, in lower case, and their placeholders."""
        users = {match["name"] for pattern in patterns.USERS for match in pattern.finditer(text)}
        hosts = {match["name"] for pattern in patterns.HOSTS for match in pattern.finditer(text)}
        for match in patterns.USER_AT_HOST.finditer(text):
            users.add(match["user"])
            hosts.add(match["host"])
        paths = {match[0].removeprefix("file://") for match in self._url_or_path.finditer(text)}
        models = " ".join(self._models).lower()
        for path in (*filter(is_rooted, paths), self.paths.home, self.paths.project):
            users |= {owner.name for owner in owners(path) if owner.certain or owner.name.lower() not in models}
        with suppress(OSError, KeyError, ImportError):  # a container's user may have no name
            users.add(getpass.getuser())
        hosts = {host for host in (*hosts, platform.node()) if not patterns.IPV4.fullmatch(host)}
        hosts = {host for host in hosts if not is_public_host(host)}
        hosts |= {host.partition(".")[0] for host in hosts}
        shown = {fact.lower() for fact in self._facts}
        placeholders = dict.fromkeys(sorted(users), "<user>") | dict.fromkeys(sorted(hosts), "<host>")
        return {
            name.lower(): placeholder
            for name, placeholder in placeholders.items()
            if len(name) >= 3 and name.lower() not in shown
        }

    def _is_word(self, name: str, *, numbered: bool) -> bool:
        """Whether a name is also an ordinary word, as adam or fsdp is.

        Such a name is hidden only where its position shows that it is one: in /home, or at a prompt.
        With `numbered` a short number may follow: the users user1 and cuda-12 name nobody, but the host gpu12 does.
        """
        words = [part for part in pieces(name) if not part.isdigit()]
        if is_known_word(name) or not words:
            return True
        if re.search(r"\d{4}" if numbered else r"\d", name) or max(map(len, words)) < 3:
            return False
        return all(word.lower() in self._fact_words or is_known_word(word) for word in words)

    def _without_locations(self, text: str) -> str:
        text = patterns.URL_QUERY.sub(
            lambda match: _with_placeholder(match, ELLIPSIS), self._url_or_path.sub(self._redact_location, text)
        )
        return patterns.USER_AT_HOST.sub(self._redact_account, text)

    def _without_identifiers(self, text: str) -> str:
        text = without_random_keys(_without_device_ids(text))
        text = patterns.IPV6.sub(_redact_ipv6, patterns.IPV4.sub(self._redact_ipv4, text))
        return self.without_names(patterns.DOMAIN.sub(self._redact_domain, text))

    def _redact_location(self, match: re.Match[str]) -> str:
        text = match[0]
        ends_in_ellipsis = re.search(r"(?<=[/\\?])\.\.\.(?=[.,;:!?\]]{0,9}$)", text)
        place = text[: ends_in_ellipsis.end()] if ends_in_ellipsis else text.rstrip(".,;:!?]")
        if not place:
            return text
        shown = reduced_url(place, self.paths) if match["url"] else self.paths.reduced(place)
        return shown + text[len(place) :]

    def _redact_account(self, match: re.Match[str]) -> str:
        if match["user"] == "git" and is_public_host(match["host"]):
            url = reduced_url(f"ssh://{match['host']}/{(match['path'] or ':')[1:]}", self.paths)
            return f"git@{match['host']}" + (f":{url.split('/', 3)[3]}" if match["path"] else "")
        return "<user>@<host>" + (f":{ELLIPSIS}" if match["path"] else "")

    def _redact_listed_command(self, match: re.Match[str]) -> str:
        text = match[0]
        is_announced = patterns.BEFORE_A_COMMAND.search(match.string, max(match.start() - 20, 0), match.start())
        if patterns.BUILD_TOOL.match(text) or not (is_announced or re.search(r"['\"]--?[A-Za-z]", text)):
            return text
        return self.settings.listed_command(text)

    def _redact_setting(self, match: re.Match[str]) -> str:
        value = match["value"]
        quote = value[0] if value[0] in "'\"" else ""
        bare = value.removeprefix(quote).removesuffix(quote) if quote else value
        is_flag_and_word = match[0].startswith(f"{match['key']} ") and match["key"].startswith("--") and not quote
        if is_flag_and_word and _is_next_word(match):
            return match[0]
        shown = self.settings.value(match["key"], bare, in_prose=True)
        if shown == bare:
            return match[0]
        return match.string[match.start() : match.start("value")] + quote + shown + quote

    def _without_labelled_secrets(self, text: str) -> str:
        parts, done = [], 0
        for match in patterns.LABELLED_VALUE.finditer(text):
            if match.start("value") >= done and patterns.is_secret_name(match["key"]) and _may_be_secret(match):
                parts += [text[done : match.start("value")], SECRET]
                done = match.end("value")
        return "".join(parts) + text[done:]

    def _redact_name(self, match: re.Match[str], placeholder: str) -> str:
        name = match["name"]
        is_shown = name in self._facts or is_public_host(name) or name in ("None", "null")
        is_hardware = placeholder == "<host>" and re.search(r"\d", name) and is_known_word(name)  # "on h100"
        return match[0] if is_shown or is_hardware else _with_placeholder(match, placeholder)

    def _is_known(self, name: str) -> bool:
        return name in self._facts or name in self._models or is_known_text(name)

    def _redact_domain(self, match: re.Match[str]) -> str:
        """Hides a domain name, unless it is code such as self.net or scipy.io."""
        *labels, _ = match[0].split(".")
        is_code = "-" not in match[0] and all(is_known_text(label) or label in self._facts for label in labels)
        is_code = is_code and not match[0].endswith((".com", ".org", ".edu", ".gov", ".corp", ".lan"))
        return match[0] if is_code or match[0] in self._facts or is_public_host(match[0]) else "<host>"

    def _redact_ipv4(self, match: re.Match[str]) -> str:
        """Hides an address. Only the text before it tells it from a version, as in nvidia-curand 10.3.5.147."""
        before = match.string[max(match.start() - 60, 0) : match.start()]
        is_version = match[0] in self._facts or patterns.BEFORE_A_VERSION.search(before)
        if not patterns.BEFORE_AN_ADDRESS.search(before):
            is_version = is_version or patterns.CUDA_LIBRARY_VERSION.match(match.string, match.start())
        is_address = all(int(part) < 256 for part in match[0].split(".")) and match[0] not in LOCAL_HOSTS
        return "<ip>" if is_address and not is_version else match[0]


def _alternatives(texts: Iterable[str]) -> list[str]:
    """The texts escaped for a pattern, the longest first."""
    remembered = [text for text in texts if len(text) <= _LONGEST_REMEMBERED][:_MOST_REMEMBERED]
    return [re.escape(text) for text in sorted(remembered, key=len, reverse=True)]


def _with_placeholder(match: re.Match[str], placeholder: str) -> str:
    """The match, with the placeholder for its group `name`, or for all of it if it has none."""
    if "name" not in match.re.groupindex:
        return placeholder
    return (
        match.string[match.start() : match.start("name")] + placeholder + match.string[match.end("name") : match.end()]
    )


def _without_device_ids(text: str) -> str:
    for pattern, placeholder in patterns.IDENTIFIERS:
        text = pattern.sub(lambda match, placeholder=placeholder: _with_placeholder(match, placeholder), text)  # type: ignore[misc]
    return text


def _is_next_word(match: re.Match[str]) -> bool:
    """Whether the word after a flag is not its value, as in "pass --token to log in" or "install --upgrade optree"."""
    word = match["value"]
    if patterns.is_secret_name(match["key"]):
        return bool(re.fullmatch(SMALL_WORD, word))
    is_package = patterns.BEFORE_A_PACKAGE.search(match.string, max(match.start() - 300, 0), match.start())
    return bool(is_package) or (word.isalpha() and is_known_word(word))


def _may_be_secret(match: re.Match[str]) -> bool:
    """Whether what follows `token` or `password` may be one. Mostly it is only the sentence's next word."""
    value = match["value"].strip("'\"")
    if (
        value.startswith(("<", "[", "-", "$"))
        or is_rooted(value)
        or match.string.startswith(f" {SECRET}", match.end("value"))
    ):
        return False
    if value.isdigit():  # "token 32000" is a token's id
        return len(value) >= 4 and match["key"].lower() != "token"
    if match["joint"] == " " and value == match["value"]:
        is_verb = match["key"].lower() in ("pass", "pin")
        if is_verb or re.fullmatch(r"[A-Z]?[a-z_.-]+|[A-Z_]+", value):
            return False
    return not is_known_text(value)


def _redact_ipv6(match: re.Match[str]) -> str:
    with suppress(ValueError):
        ipaddress.IPv6Address(match[0])
        # Two groups may be C++, as in c10::add. Private addresses, which start with f, can be that short.
        fewest_groups = 2 if match[0].startswith("f") else 3
        if len(re.findall(r"\w+", match[0])) >= fewest_groups:
            return "<ip>"
    return match[0]
