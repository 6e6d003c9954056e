"""Takes what is private out of running text: error messages, lines of a log, and findings that quote them."""

import getpass
import ipaddress
import os
import platform
import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from envdoctor.redaction import patterns as private
from envdoctor.redaction.paths import (
    GAP,
    LOCAL_HOSTS,
    PATH,
    URL,
    Paths,
    is_interpreter,
    is_public_host,
    is_rooted,
    owners,
    reduced_url,
)
from envdoctor.redaction.secrets import SECRET, without_known_keys, without_random_keys
from envdoctor.redaction.settings import HIDDEN, SettingsRedactor
from envdoctor.redaction.shipped_words import SMALL_WORD, is_known_text, is_known_word, pieces

# Of the names and values that are looked for in every text. The bounds keep that search linear.
_MOST_REMEMBERED = _LONGEST_REMEMBERED = 500


class Redactor:
    """A user, a host or a secret that one text gives away is hidden in all the others too."""

    def __init__(self, texts: Collection[str], facts: Collection[str], models: Collection[str]) -> None:
        """`facts` are shown wherever they stand: versions, packages, the nodes of a job."""
        self._facts = facts
        self._fact_words = {word.lower() for fact in facts for word in pieces(fact)}
        self.paths = Paths()
        self.settings = SettingsRedactor(self.paths, facts)
        for interpreter in filter(is_interpreter, texts):
            self.paths.interpreter(interpreter)
        self._models = [self.paths.model(model) for model in models]
        special = "".join(f"{each}(?![\\w/\\\\-])|" for each in _alternatives(self.paths.special))
        self._located = re.compile(f"(?P<url>{URL})|(?<![\\w.~/-])(?:{special}(?!))|{PATH}")
        everything = "\n".join(texts)
        self._marks = self._names_in(everything)
        self._remembered: re.Pattern[str] | None = None
        for name, value in os.environ.items():
            if private.is_secret_name(name) and value in everything and not is_rooted(value):
                self.settings.hidden[value] = SECRET

    def remember_hidden_values(self) -> None:
        """From now on, the values that were hidden in a command or a config are hidden wherever they stand."""
        values = {}
        for value, mark in self.settings.hidden.items():
            is_pin = mark == SECRET and value.isdigit()
            is_in_use = value in self._facts or any(value in model for model in self._models)
            if len(value) >= 4 and not is_in_use and (is_pin or not is_known_text(value)):
                values[value.lower()] = mark
        self._marks = values | self._marks
        if either := "|".join(_alternatives(self._marks)):
            self._remembered = re.compile(rf"(?<![^\W_])(?<!<)(?:{either})(?![^\W_])", re.IGNORECASE)

    def quoted(self, text: str) -> str:
        """Text that may hold anything."""
        text = without_known_keys(text)
        text = private.LIST.sub(self._listed_command, text)
        text = private.COMMAND.sub(lambda match: self.settings.command(match[0], in_prose=True), text)
        text = self._without_places(text)
        for pattern in private.SETTINGS:
            text = pattern.sub(self._setting, text)
        text = self._without_labelled_secrets(text)
        for patterns, mark in ((private.HOSTS, "<host>"), (private.USERS, "<user>")):
            for pattern in patterns:
                text = pattern.sub(lambda match, mark=mark: self._name(match, mark), text)  # type: ignore[misc]
        for pattern in private.NAMED:
            text = pattern.sub(
                lambda match: match[0] if self._is_known(match["name"]) else _marked(match, HIDDEN), text
            )
        return self._without_identifiers(text)

    def advice(self, text: str) -> str:
        """envdoctor's own sentences. Their flags and settings are advice, but they may name a path or a URL."""
        return self._without_identifiers(self._without_places(without_known_keys(text)))

    def fact(self, text: str) -> str:
        """A version, a package or a choice. A paste may have put other text in its place."""
        if not re.fullmatch(r"[\w.+!*<>=,;'\"~()\[\] -]{0,100}", text):
            return self.quoted(text)
        return _without_serials(without_known_keys(text))

    def checked(self, text: str) -> str:
        """What was shown of a command, a config or a model's name, less keys and the names that are known."""
        return self.without_names(without_random_keys(without_known_keys(text)))

    def without_names(self, text: str) -> str:
        if not self._remembered:
            return text

        def marked(match: re.Match[str]) -> str:
            mark = self._marks.get(match[0].lower(), HIDDEN)
            is_word = mark in ("<user>", "<host>") and self._is_word(match[0], numbered=mark == "<user>")
            return match[0] if is_word else mark

        return self._remembered.sub(marked, text)

    def _names_in(self, text: str) -> dict[str, str]:
        """The users and hosts to hide everywhere, in lower case, and their marks."""
        users = {match["name"] for pattern in private.USERS for match in pattern.finditer(text)}
        hosts = {match["name"] for pattern in private.HOSTS for match in pattern.finditer(text)}
        for match in private.ACCOUNT.finditer(text):
            users.add(match["user"])
            hosts.add(match["host"])
        paths = {match[0].removeprefix("file://") for match in self._located.finditer(text)}
        models = " ".join(self._models).lower()
        for path in (*filter(is_rooted, paths), self.paths.home, self.paths.project):
            users |= {each.name for each in owners(path) if each.certain or each.name.lower() not in models}
        with suppress(OSError, KeyError, ImportError):  # a container's user may have no name
            users.add(getpass.getuser())
        hosts = {host for host in (*hosts, platform.node()) if not private.IPV4.fullmatch(host)}
        hosts = {host for host in hosts if not is_public_host(host)}
        hosts |= {host.partition(".")[0] for host in hosts}
        shown = {fact.lower() for fact in self._facts}
        marks = dict.fromkeys(sorted(users), "<user>") | dict.fromkeys(sorted(hosts), "<host>")
        return {name.lower(): mark for name, mark in marks.items() if len(name) >= 3 and name.lower() not in shown}

    def _is_word(self, name: str, *, numbered: bool) -> bool:
        """A name such as adam or fsdp is hidden only where its place shows that it is one: in /home, at a prompt.

        With a number, user1 and cuda-12 still name nobody, but gpu12 is a machine.
        """
        words = [part for part in pieces(name) if not part.isdigit()]
        if is_known_word(name) or not words:
            return True
        if re.search(r"\d{4}" if numbered else r"\d", name) or max(map(len, words)) < 3:
            return False
        return all(word.lower() in self._fact_words or is_known_word(word) for word in words)

    def _without_places(self, text: str) -> str:
        text = private.QUERY.sub(lambda match: _marked(match, GAP), self._located.sub(self._place, text))
        return private.ACCOUNT.sub(self._account, text)

    def _without_identifiers(self, text: str) -> str:
        text = without_random_keys(_without_serials(text))
        text = private.IPV6.sub(_ipv6, private.IPV4.sub(self._ipv4, text))
        return self.without_names(private.DOMAIN.sub(self._domain, text))

    def _place(self, match: re.Match[str]) -> str:
        text = match[0]
        ends_in_gap = re.search(r"(?<=[/\\?])\.\.\.(?=[.,;:!?\]]{0,9}$)", text)
        place = text[: ends_in_gap.end()] if ends_in_gap else text.rstrip(".,;:!?]")
        if not place:
            return text
        shown = reduced_url(place, self.paths) if match["url"] else self.paths.reduced(place)
        return shown + text[len(place) :]

    def _account(self, match: re.Match[str]) -> str:
        if match["user"] == "git" and is_public_host(match["host"]):
            url = reduced_url(f"ssh://{match['host']}/{(match['path'] or ':')[1:]}", self.paths)
            return f"git@{match['host']}" + (f":{url.split('/', 3)[3]}" if match["path"] else "")
        return "<user>@<host>" + (f":{GAP}" if match["path"] else "")

    def _listed_command(self, match: re.Match[str]) -> str:
        text = match[0]
        is_announced = private.BEFORE_A_COMMAND.search(match.string, max(match.start() - 20, 0), match.start())
        if private.BUILD_TOOL.match(text) or not (is_announced or re.search(r"['\"]--?[A-Za-z]", text)):
            return text
        return self.settings.listed_command(text)

    def _setting(self, match: re.Match[str]) -> str:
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
        for match in private.LABELLED.finditer(text):
            if match.start("value") >= done and private.is_secret_name(match["key"]) and _may_be_secret(match):
                parts += [text[done : match.start("value")], SECRET]
                done = match.end("value")
        return "".join(parts) + text[done:]

    def _name(self, match: re.Match[str], mark: str) -> str:
        name = match["name"]
        is_shown = name in self._facts or is_public_host(name) or name in ("None", "null")
        is_hardware = mark == "<host>" and re.search(r"\d", name) and is_known_word(name)  # "on h100"
        return match[0] if is_shown or is_hardware else _marked(match, mark)

    def _is_known(self, name: str) -> bool:
        return name in self._facts or name in self._models or is_known_text(name)

    def _domain(self, match: re.Match[str]) -> str:
        """self.net and scipy.io are no hosts."""
        *labels, _ = match[0].split(".")
        is_code = "-" not in match[0] and all(is_known_text(label) or label in self._facts for label in labels)
        is_code = is_code and not match[0].endswith((".com", ".org", ".edu", ".gov", ".corp", ".lan"))
        return match[0] if is_code or match[0] in self._facts or is_public_host(match[0]) else "<host>"

    def _ipv4(self, match: re.Match[str]) -> str:
        """nvidia-curand 10.3.5.147 has the form of an address, and only what stands before it tells them apart."""
        before = match.string[max(match.start() - 60, 0) : match.start()]
        is_version = match[0] in self._facts or private.BEFORE_A_VERSION.search(before)
        if not private.BEFORE_AN_ADDRESS.search(before):
            is_version = is_version or private.CUDA_LIBRARY_VERSION.match(match.string, match.start())
        is_address = all(int(part) < 256 for part in match[0].split(".")) and match[0] not in LOCAL_HOSTS
        return "<ip>" if is_address and not is_version else match[0]


def _alternatives(texts: Iterable[str]) -> list[str]:
    """For a pattern, the longest first."""
    remembered = [text for text in texts if len(text) <= _LONGEST_REMEMBERED][:_MOST_REMEMBERED]
    return [re.escape(text) for text in sorted(remembered, key=len, reverse=True)]


def _marked(match: re.Match[str], mark: str) -> str:
    """The match, with the mark for its group `name`, or for all of it if it has none."""
    if "name" not in match.re.groupindex:
        return mark
    return match.string[match.start() : match.start("name")] + mark + match.string[match.end("name") : match.end()]


def _without_serials(text: str) -> str:
    for pattern, mark in private.IDENTIFIERS:
        text = pattern.sub(lambda match, mark=mark: _marked(match, mark), text)  # type: ignore[misc]
    return text


def _is_next_word(match: re.Match[str]) -> bool:
    """Is what follows a flag no value of it, as in "pass --token to log in" or "pip install --upgrade optree"?"""
    word = match["value"]
    if private.is_secret_name(match["key"]):
        return bool(re.fullmatch(SMALL_WORD, word))
    is_package = private.BEFORE_A_PACKAGE.search(match.string, max(match.start() - 300, 0), match.start())
    return bool(is_package) or (word.isalpha() and is_known_word(word))


def _may_be_secret(match: re.Match[str]) -> bool:
    """What follows `token` or `password` in a sentence is mostly just its next word."""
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


def _ipv6(match: re.Match[str]) -> str:
    with suppress(ValueError):
        if ipaddress.IPv6Address(match[0]) and len(re.findall(r"\w+", match[0])) > 2 - match[0].startswith("f"):
            return "<ip>"
    return match[0]
