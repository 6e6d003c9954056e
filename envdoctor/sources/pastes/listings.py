"""What package managers print: freezes, tables, exports, `pip show` and install logs."""

import re
from urllib.parse import unquote

from envdoctor.sources.pastes.claims import Claims, Trust
from envdoctor.sources.pastes.lines import Line
from envdoctor.sources.pastes.names import NICKNAMES, NOT_INSTALLED, UNKNOWN_VERSION, known_package, listed_package

_NAME = r"[a-z0-9](?:[a-z0-9._-]{0,98}[a-z0-9])?"
_VERSION = r"\d[\w.!+*-]{0,80}"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_PIN = _pattern(rf"({_NAME})(\[[^\]]*\])? ?===? ?(v?{_VERSION})(?:,| [#\\].*| --hash.*| \((?:from|git) .*|( ?;.*))?")
_ODD_PIN = _pattern(rf"({_NAME})==(?!.*==)(.*)")
_REFERENCE = _pattern(rf"({_NAME})(?:\[[^\]]*\])? @ (\S+).*|(?:-e |git\+)\S+[#&]egg=({_NAME}).*")
_EDITABLE = _pattern(rf"# Editable .*\(({_NAME})==({_VERSION})\)")
_WHEEL = _pattern(r"/[\w.]+-(\d[\w.!+]*)-[\w.-]+\.whl")
_EXPORT = _pattern(rf"(?:[\w/-]+::)?({_NAME})==?({_VERSION})=([\w.*]+)")
_HEADER = _pattern(r"Package Version\b.*|(?:# )?Name Version Build\b.*")
_RULE = re.compile(r"[-─= ]+|~\S* \d.*|_\S+ \d.*|\[notice\].*")
_ROW = _pattern(rf"({_NAME}) ({_VERSION})(?: \d\w*)?(?: (?:[/~]|[a-z]:[\\/]).*)?")
_CONDA_ROW = _pattern(rf"({_NAME}) ({_VERSION}) ([\w.+]*_[\w.]+|\d+|<pip>|cpu|cuda)(?: ([\w/:.<>-]+))?")
# pip list --outdated, which lists only some of the packages.
_OUTDATED_ROW = _pattern(rf"({_NAME}) ({_VERSION}) {_VERSION} (?:wheel|sdist)(?: .*)?")
# pipdeptree, pipdeptree --reverse, pipenv graph, uv tree and uv pip tree.
_BRANCH = r"[│├└─|`+ -]*"
_TREE_ROW = _pattern(
    rf"{_BRANCH}({_NAME})(?:\[[^\]]*\])?(?: \[required: [^\]]*, installed: ({_VERSION}|\?)(?:, [^\]]*)?\]"
    rf"|==({_VERSION}) \[requires: [^\]]*\]| v(\d+\.[\w.!+]+)(?: [(\[].*)?)"
)
_FILTERED = re.compile(r"\[(?:pip3?|conda)\] ")
_SATISFIED = _pattern(rf"Requirement already satisfied: ({_NAME})\b.* \(({_VERSION})\)")
_CHANGED = re.compile(r"Successfully (un)?installed (.*)")
_UV_CHANGE = re.compile(r"(?:Uni|I)nstalled \d+ packages? in .*")
_SHOWN = _pattern(rf"Name: ({_NAME})|Version: ({_VERSION})")
_CONDA_BUILD = re.compile(r"cuda_?(\d\d)\.?(\d)|(cpu)")
_LONG_RUN = 10  # so many rows in a run are a table, even with its header and its padding lost


class Listings:
    """Rows are judged a run at a time: `loss 0.53` is a row too, and a `-` is a bullet unless a `+` follows."""

    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._rows: list[tuple[Line, re.Match[str]]] = []
        self._pins: list[tuple[Line, re.Match[str]]] = []
        self._header = ""
        self._shown = ""

    def read(self, line: Line) -> bool:
        text = line.text
        if pin := _PIN.fullmatch(text):
            self._pins.append((line, pin))
            return True
        if row := _ROW.fullmatch(text) or _CONDA_ROW.fullmatch(text):
            if self._header or self._rows or line.padded or text.count(".") > 1 or known_package(row[1]):
                self._rows.append((line, row))
                return bool(self._header or known_package(row[1]))
            return False
        if (self._header or self._rows) and _RULE.fullmatch(text):
            return True
        if text in ("...", "…", "[...]") and (self._rows or self._pins):
            self._claims.detail("abridged", True)
        if self._reference(text) or self._partial_row(text):
            return True
        self.end_run()
        if _HEADER.fullmatch(text) or _UV_CHANGE.fullmatch(text):
            self._header = text
            return True
        return self._filtered(text) or self._pip_says(text) or self._odd_pin(text)

    def end_run(self) -> None:
        if self._pins:
            self._take_pins()
        if self._rows:
            self._take_rows()
        self._pins, self._rows, self._header = [], [], ""

    def _take_pins(self) -> None:
        bullets = {line.bullet for line, _ in self._pins}
        install_log = bool(_UV_CHANGE.fullmatch(self._header)) or bullets >= {"+", "-"}
        is_real = _real_names([pin[1] for _, pin in self._pins])
        for line, pin in self._pins:
            if not (name := listed_package(pin[1], literally=pin[1].lower() in is_real)):
                continue
            if install_log and line.bullet == "-":
                self._claims.uninstalled(name, pin[3])
                continue
            requested = pin[2] or pin[4]  # extras and markers are found in requirements, never in a freeze
            self._claims.package(name, pin[3], Trust.TYPED if requested else Trust.LISTED)
            if line.bullet != "+":
                self._claims.in_listing(name)

    def _take_rows(self) -> None:
        names = [known_package(row[1]) for _, row in self._rows]
        headed = bool(_HEADER.fullmatch(self._header))
        is_real = _real_names([row[1] for _, row in self._rows])
        from_the_top = headed or self._rows[0][1][1].lower() < "b"
        for (line, row), known in zip(self._rows, names, strict=True) if headed or any(names) else ():
            in_table = headed or line.padded or len(names) >= _LONG_RUN
            # conda's name for torch is pytorch, and it may well stand beside pip's torch.
            literally = row[1].lower() in is_real and row.re is not _CONDA_ROW
            name = listed_package(row[1], literally=literally) if in_table else known
            if name and (headed or could_be_version(row[2], known)):
                self._claims.package(name, row[2], Trust.LISTED if in_table else Trust.TYPED)
                self._conda_build(row)
                if in_table and from_the_top:
                    self._claims.in_listing(name)

    def _conda_build(self, row: re.Match[str]) -> None:
        if row.re.groups > 2 and row[1] == "pytorch" and (build := _CONDA_BUILD.search(row[3])):
            self._claims.detail("conda_build", (row[2], build[3] or f"{build[1]}.{build[2]}"))

    def _reference(self, text: str) -> bool:
        if match := _REFERENCE.fullmatch(text):
            wheel = _WHEEL.search(unquote(match[2] or "")[-300:])
            name, version = match[1] or match[3], wheel[1] if wheel else UNKNOWN_VERSION
        elif match := _EDITABLE.fullmatch(text) or _EXPORT.fullmatch(text):
            name, version = match[1], match[2]
            self._conda_build(match)
        else:
            return False
        if package := listed_package(name):
            self._claims.package(package, version, Trust.LISTED)
            self._claims.in_listing(package)
        return True

    def _partial_row(self, text: str) -> bool:
        """A row of a listing that may show only some of the packages."""
        if outdated := _OUTDATED_ROW.fullmatch(text):
            self._listed(outdated[1], outdated[2])
            return True
        row = _TREE_ROW.fullmatch(text)
        # uv spells names as the index does, unlike somebody who types `PyTorch v2.1` or `driver v535.1`.
        if not row or (row[4] and listed_package(row[1]) != row[1]):
            return False
        version = row[2] or row[3] or row[4]
        self._listed(row[1], NOT_INSTALLED if version == "?" else version)
        return True

    def _filtered(self, text: str) -> bool:
        """collect_env's rows, which are picked by name and so never a whole listing."""
        if not (mark := _FILTERED.match(text)):
            return False
        rest = text[mark.end() :]
        if (pin := _PIN.fullmatch(rest)) and (name := listed_package(pin[1])):
            self._claims.package(name, pin[3], Trust.LISTED)
        elif (row := _CONDA_ROW.match(rest)) and (name := listed_package(row[1])):
            self._claims.package(name, row[2], Trust.LISTED)
            self._conda_build(row)
        return True

    def _pip_says(self, text: str) -> bool:
        shown_name, self._shown = self._shown, ""
        if satisfied := _SATISFIED.fullmatch(text):
            self._listed(satisfied[1], satisfied[2])
        elif changed := _CHANGED.fullmatch(text):
            for name, _, version in (word.rpartition("-") for word in changed[2].split()):
                if version[:1].isdigit() and (package := listed_package(name)):
                    if changed[1]:
                        self._claims.uninstalled(package, version)
                    else:
                        self._listed(package, version)
        elif shown := _SHOWN.fullmatch(text):
            self._shown = shown[1] or ""
            if not (shown_name and shown[2]):
                return False
            self._listed(shown_name, shown[2])
        else:
            return False
        return True

    def _odd_pin(self, text: str) -> bool:
        """`transformers==main`, `torch==2.1.0 (nightly)`: installed, and perhaps no more is known."""
        if not (pin := _ODD_PIN.fullmatch(text)):
            return False
        if name := known_package(pin[1]):
            if re.search(r"\b(?:work|fix|solv|tr[iy]|requir|need|should|instead)|, ?[a-z]+ ?v?\d", pin[2]):
                return False  # a sentence
            vague = re.match(r"\S+ (?:or|and|to|-) |\S+?[/,~]", pin[2])
            self._claims.package(name, UNKNOWN_VERSION if vague else pin[2], Trust.TYPED)
        return pin[1].lower() not in ("gpu", "driver")

    def _listed(self, name: str, version: str) -> None:
        if package := listed_package(name):
            self._claims.package(package, version, Trust.LISTED)


def _real_names(listed: list[str]) -> set[str]:
    """Which of `bnb` and `pytorch` are, in this listing, the unrelated packages of those names."""
    names = {name.lower() for name in listed}
    real = {nickname for nickname, name in NICKNAMES.items() if name in names}
    return real | {"bnb"} if len(names) >= _LONG_RUN else real


def could_be_version(text: str, package: str | None) -> bool:
    """`triton 0.0312` is a timing, and `datasets 5000` a count."""
    if package is None:
        return True
    if package == "torch" and text.startswith("0."):
        return False
    return bool(re.match(r"\d{1,4}\.(?:\d+\.\w|(?:0|[1-9]\d?)(?!\d)|[x*])", text))
