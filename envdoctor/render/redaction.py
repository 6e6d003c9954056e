"""Takes what is private out of anything that may be posted. Every string is treated, whichever field holds it."""

import getpass
import ipaddress
import os
import platform
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from envdoctor.model.environment import RECORDED_VARIABLES
from envdoctor.render import private

Data = TypeVar("Data")
Path = tuple[str, ...]  # the fields and keys that lead to a string

# Fields whose words are the program's own, or versions: they are compared and looked up, and name nobody.
_VOCABULARY_WORDS = """
id also severity certainty verdict status kind state backend platform installer machine place packages conflicts
install remove package needs specifier breaks imported job_assumed
"""
_VOCABULARY = frozenset(_VOCABULARY_WORDS.split())
_ADDRESSES_TO_KEEP = frozenset(("sources", "index_url"))  # a rule's own links
_TYPED_BY_THE_USER = frozenset(("launch", "log"))  # where any environment variable may turn up
_SHORTEST_NAME = 4  # a shorter one is hidden only as part of a path or an address
_MOST_NAMES = 200


def redacted(data: Data, *, keep_host: bool = False) -> Data:
    """A copy of structs, dicts and tuples with private text replaced by marks such as `<user>`."""
    redactor = _Redactor(_strings(data), keep_host)
    result: Data = _mapped(data, (), redactor.clean)
    return result


def _strings(data: object) -> set[str]:
    found: set[str] = set()

    def note(text: str, _: Path) -> str:
        found.add(text)
        return text

    _mapped(data, (), note)
    return found


def _mapped(data: Any, path: Path, change: Callable[[str, Path], str]) -> Any:
    if type(data) is str:
        return change(data, path)
    if isinstance(data, msgspec.Struct):
        fields = msgspec.structs.asdict(data)
        return type(data)(**{name: _mapped(value, (*path, name), change) for name, value in fields.items()})
    if isinstance(data, dict):
        kept = [key for key in data if path[-1:] != ("variables",) or key in RECORDED_VARIABLES]
        return {_mapped(key, (*path, "id"), change): _mapped(data[key], (*path, str(key)), change) for key in kept}
    if isinstance(data, tuple | list | set | frozenset):
        items = [_mapped(item, path, change) for item in data]
        return type(data)(*items) if hasattr(data, "_fields") else type(data)(items)
    return data


class _Redactor:
    """A user or host that one string gives away is hidden in all the others too."""

    def __init__(self, texts: set[str], keep_host: bool) -> None:
        everything = "\n".join(sorted(texts))
        self._versions = {text for text in texts if private.IPV4.fullmatch(text)}
        home = os.path.expanduser("~").rstrip("/\\")  # noqa: PTH111 - Path.home raises where there is none
        self._home = re.compile(rf"(?<![\w.~>-]){re.escape(home)}(?![\w.-])") if len(home) > 3 else None
        users = {match["name"] for pattern in private.USERS for match in pattern.finditer(everything)}
        hosts = {match["name"] for pattern in private.HOSTS for match in pattern.finditer(everything)}
        with suppress(OSError, KeyError, ImportError):  # a container's user may have no name
            users.add(getpass.getuser())
        hosts |= set() if keep_host else {platform.node()}
        hosts = {host for host in hosts if not private.IPV4.fullmatch(host)}
        hosts |= {host.partition(".")[0] for host in hosts}
        self._names = [(_any_of(hosts), "<host>"), (_any_of(users), "<user>")]
        self._cleaned: dict[tuple[str, bool, bool, bool, bool], str] = {}

    def clean(self, text: str, path: Path) -> str:
        is_word = not _VOCABULARY.isdisjoint(path[-2:])
        if text and path and not is_word and private.SECRET_NAME.fullmatch(path[-1]):
            return "<secret>"
        is_address = bool(path and re.search(r"(?:^|_)(?:ip|addr|address|host|hostname)$", path[-1].lower()))
        how = (
            is_word,
            is_address,
            not _ADDRESSES_TO_KEEP.isdisjoint(path[-1:]),
            not _TYPED_BY_THE_USER.isdisjoint(path),
        )
        if (text, *how) not in self._cleaned:
            self._cleaned[(text, *how)] = self._clean(text, *how)
        return self._cleaned[(text, *how)]

    def _clean(self, text: str, is_word: bool, is_address: bool, is_link: bool, is_typed: bool) -> str:
        if is_address and text not in private.LOCAL_HOSTS:
            return "<host>"
        if is_word and re.fullmatch(r"[\w.+!*<>=,~-]{0,40}", text) and not private.SECRETS[0].search(text):
            return text
        text = private.URL.sub(lambda match: _url(match, is_link), text)
        text = text if is_link else private.QUERY.sub(lambda match: _without_values(match[0]), text)
        for pattern in private.SECRETS:
            text = pattern.sub(lambda match: _hidden(match, "<secret>"), text)
        for pattern, mark in private.IDENTIFIERS:
            text = pattern.sub(lambda match, mark=mark: _hidden(match, mark), text)  # type: ignore[misc]
        if is_typed:
            text = private.VARIABLE.sub(_variable, text)
        if is_link:
            return text
        text = private.IPV6.sub(_ipv6, private.IPV4.sub(self._ipv4, text))
        text = self._home.sub("~", text) if self._home else text
        for patterns, mark in ((private.HOSTS, "<host>"), (private.USERS, "<user>")):
            for pattern in patterns:
                text = pattern.sub(lambda match, mark=mark: _hidden(match, mark), text)  # type: ignore[misc]
        for names, mark in self._names:
            text = names.sub(mark, text) if names else text
        return text

    def _ipv4(self, match: re.Match[str]) -> str:
        """nvidia-curand 10.3.5.147 has the form of an address, and only what stands before it tells them apart."""
        before = match.string[max(match.start() - 60, 0) : match.start()]
        is_version = match[0] in self._versions or private.BEFORE_A_VERSION.search(before)
        if not private.BEFORE_AN_ADDRESS.search(before):
            is_version = is_version or private.CUDA_LIBRARY_VERSION.match(match.string, match.start())
        is_address = all(int(part) < 256 for part in match[0].split(".")) and match[0] not in private.LOCAL_HOSTS
        return "<ip>" if is_address and not is_version else match[0]


def _any_of(names: set[str]) -> re.Pattern[str] | None:
    """Whole words, unless they are everyday ones: a user may be called root, user or torch."""
    telling = sorted((name for name in names if len(name) > 1 and name.lower() not in private.EVERYDAY), key=len)
    patterns = [
        re.escape(name) if len(name) >= _SHORTEST_NAME else rf"(?<=[/\\]){re.escape(name)}(?=[/\\])"
        for name in reversed(telling[-_MOST_NAMES:])
    ]
    return re.compile(rf"(?<![A-Za-z0-9<])(?:{'|'.join(patterns)})(?![A-Za-z0-9>])") if patterns else None


def _hidden(match: re.Match[str], mark: str) -> str:
    """The match, with the mark for its group `name`, or for all of it if it has none."""
    if "name" not in match.re.groupindex:
        return mark
    if match["name"] in private.LOCAL_HOSTS:
        return match[0]
    return match.string[match.start() : match.start("name")] + mark + match.string[match.end("name") : match.end()]


def _url(match: re.Match[str], keep_host: bool) -> str:
    host = match["host"]
    public = keep_host or not host or host in private.LOCAL_HOSTS or private.PUBLIC_HOST.fullmatch(host)
    credentials = match["credentials"] and ("git@" if match["credentials"] == "git@" else "<secret>@")
    return f"://{credentials or ''}{host if public else '<host>'}{match['rest']}"


def _without_values(query: str) -> str:
    return re.sub(r"(?<=[?&])([\w.%-]+=)[^&#]+", r"\1<secret>", query)


def _variable(match: re.Match[str]) -> str:
    harmless = match[1] in RECORDED_VARIABLES or private.HARMLESS_SETTING.fullmatch(match[0])
    return match[0] if harmless or match["name"].startswith("<") else _hidden(match, "<hidden>")


def _ipv6(match: re.Match[str]) -> str:
    with suppress(ValueError):
        if ipaddress.IPv6Address(match[0]) and len(re.findall(r"\w+", match[0])) > 2 - match[0].startswith("f"):
            return "<ip>"
    return match[0]
