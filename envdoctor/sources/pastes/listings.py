"""Reads what package managers print: freezes, tables, exports, `pip show` and install logs."""

import re
from urllib.parse import unquote

from envdoctor.model.report_format import NOT_INSTALLED
from envdoctor.sources.pastes.claims import Claims, Trust
from envdoctor.sources.pastes.lines import PasteLine
from envdoctor.sources.pastes.names import (
    NICKNAMES,
    UNKNOWN_VERSION,
    could_be_version,
    known_package,
    listed_package,
)

_NAME = r"[a-z0-9](?:[a-z0-9._-]{0,98}[a-z0-9])?"
_VERSION = r"\d[\w.!+*-]{0,80}"


def _any_case(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_PIN = _any_case(rf"({_NAME})(\[[^\]]*\])? ?===? ?(v?{_VERSION})(?:,| [#\\].*| --hash.*| \((?:from|git) .*|( ?;.*))?")
_ODD_PIN = _any_case(rf"({_NAME})==(?!.*==)(.*)")
_REFERENCE = _any_case(rf"({_NAME})(?:\[[^\]]*\])? @ (\S+).*|(?:-e |git\+)\S+[#&]egg=({_NAME}).*")
_EDITABLE = _any_case(rf"# Editable .*\(({_NAME})==({_VERSION})\)")
_WHEEL = _any_case(r"/[\w.]+-(\d[\w.!+]*)-[\w.-]+\.whl")
_EXPORT = _any_case(rf"(?:[\w/-]+::)?({_NAME})==?({_VERSION})=([\w.*]+)")
_HEADER = _any_case(r"Package Version\b.*|(?:# )?Name Version Build\b.*")
# Lines that do not end a table: its rules, pip's `~orch` leftovers, conda's `_mutex` rows and notices.
_TABLE_FILLER = re.compile(r"[-─= ]+|~\S* \d.*|_\S+ \d.*|\[notice\].*")
_ROW = _any_case(rf"({_NAME}) ({_VERSION})(?: \d\w*)?(?: (?:[/~]|[a-z]:[\\/]).*)?")
_CONDA_ROW = _any_case(rf"({_NAME}) ({_VERSION}) ([\w.+]*_[\w.]+|\d+|<pip>|cpu|cuda)(?: ([\w/:.<>-]+))?")
# pip list --outdated, which lists only some of the packages.
_OUTDATED_ROW = _any_case(rf"({_NAME}) ({_VERSION}) {_VERSION} (?:wheel|sdist)(?: .*)?")
# pipdeptree, pipdeptree --reverse, pipenv graph, uv tree and uv pip tree.
_BRANCH = r"[│├└─|`+ -]*"
_TREE_ROW = _any_case(
    rf"{_BRANCH}({_NAME})(?:\[[^\]]*\])?(?: \[required: [^\]]*, installed: ({_VERSION}|\?)(?:, [^\]]*)?\]"
    rf"|==({_VERSION}) \[requires: [^\]]*\]| v(\d+\.[\w.!+]+)(?: [(\[].*)?)"
)
_COLLECT_ENV_MARK = re.compile(r"\[(?:pip3?|conda)\] ")
_SATISFIED = _any_case(rf"Requirement already satisfied: ({_NAME})\b.* \(({_VERSION})\)")
_CHANGED = re.compile(r"Successfully (un)?installed (.*)")
_UV_CHANGE = re.compile(r"(?:Uni|I)nstalled \d+ packages? in .*")
_PIP_SHOW = _any_case(rf"Name: ({_NAME})|Version: ({_VERSION})")
_CONDA_BUILD = re.compile(r"cuda_?(\d\d)\.?(\d)|(cpu)")
_LONG_RUN = 10  # so many rows in a run are a table, even with its header and its padding lost


class ListingReader:
    """Reads listings of packages.

    Pins and rows are held back until their run of lines ends, since one alone is ambiguous: `loss 0.53` is a row too,
    and a `-` is a bullet unless a `+` follows.
    """

    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._rows: list[tuple[PasteLine, re.Match[str]]] = []
        self._pins: list[tuple[PasteLine, re.Match[str]]] = []
        self._header = ""
        self._shown_name = ""  # of the `Name:` line of `pip show`, if that was the previous line

    def read(self, line: PasteLine) -> bool:
        """Takes a line of a listing. Returns whether it certainly is one."""
        text = line.text
        if pin := _PIN.fullmatch(text):
            self._pins.append((line, pin))
            return True
        if row := _ROW.fullmatch(text) or _CONDA_ROW.fullmatch(text):
            may_be_in_table = self._header or self._rows or line.padded or text.count(".") > 1
            if may_be_in_table or known_package(row[1]):
                self._rows.append((line, row))
                return bool(self._header or known_package(row[1]))
            return False
        if (self._header or self._rows) and _TABLE_FILLER.fullmatch(text):
            return True
        if text in ("...", "…", "[...]") and (self._rows or self._pins):
            self._claims.add_detail("abridged", True)
        if self._read_reference(text) or self._read_partial_row(text):
            return True
        self.end_run()
        if _HEADER.fullmatch(text) or _UV_CHANGE.fullmatch(text):
            self._header = text
            return True
        return self._read_collect_env_row(text) or self._read_pip_output(text) or self._read_odd_pin(text)

    def end_run(self) -> None:
        """Adds the claims of the pins and rows that were held back."""
        if self._pins:
            self._take_pins()
        if self._rows:
            self._take_rows()
        self._pins, self._rows, self._header = [], [], ""

    def _take_pins(self) -> None:
        bullets = {line.bullet for line, _ in self._pins}
        install_log = bool(_UV_CHANGE.fullmatch(self._header)) or bullets >= {"+", "-"}
        literal_names = _literal_names([pin[1] for _, pin in self._pins])
        for line, pin in self._pins:
            if not (name := listed_package(pin[1], literally=pin[1].lower() in literal_names)):
                continue
            if install_log and line.bullet == "-":
                self._claims.mark_uninstalled(name, pin[3])
                continue
            requested = pin[2] or pin[4]  # extras and markers are found in requirements, never in a freeze
            self._claims.add_package(name, pin[3], Trust.TYPED if requested else Trust.LISTED)
            if line.bullet != "+":
                self._claims.mark_listed(name)

    def _take_rows(self) -> None:
        names = [known_package(row[1]) for _, row in self._rows]
        headed = bool(_HEADER.fullmatch(self._header))
        if not (headed or any(names)):
            return
        literal_names = _literal_names([row[1] for _, row in self._rows])
        _, first_row = self._rows[0]
        from_the_top = headed or first_row[1].lower() < "b"  # listings are sorted by name
        for (line, row), known in zip(self._rows, names, strict=True):
            in_table = headed or line.padded or len(names) >= _LONG_RUN
            # conda's name for torch is pytorch, and it may well stand beside pip's torch.
            literally = row[1].lower() in literal_names and row.re is not _CONDA_ROW
            name = listed_package(row[1], literally=literally) if in_table else known
            if name and (headed or could_be_version(row[2], known)):
                self._claims.add_package(name, row[2], Trust.LISTED if in_table else Trust.TYPED)
                self._read_conda_build(row)
                if in_table and from_the_top:
                    self._claims.mark_listed(name)

    def _read_conda_build(self, row: re.Match[str]) -> None:
        if row.re.groups > 2 and row[1] == "pytorch" and (build := _CONDA_BUILD.search(row[3])):
            self._claims.add_detail("conda_build", (row[2], build[3] or f"{build[1]}.{build[2]}"))

    def _read_reference(self, text: str) -> bool:
        """Reads a package that is installed from a URL or a folder, or a line of a conda export."""
        if match := _REFERENCE.fullmatch(text):
            wheel = _WHEEL.search(unquote(match[2] or "")[-300:])
            name, version = match[1] or match[3], wheel[1] if wheel else UNKNOWN_VERSION
        elif match := _EDITABLE.fullmatch(text) or _EXPORT.fullmatch(text):
            name, version = match[1], match[2]
            self._read_conda_build(match)
        else:
            return False
        if package := listed_package(name):
            self._claims.add_package(package, version, Trust.LISTED)
            self._claims.mark_listed(package)
        return True

    def _read_partial_row(self, text: str) -> bool:
        """Reads a row of a listing that may show only some of the packages."""
        if outdated := _OUTDATED_ROW.fullmatch(text):
            self._add_listed(outdated[1], outdated[2])
            return True
        row = _TREE_ROW.fullmatch(text)
        # uv spells names as the index does, unlike somebody who types `PyTorch v2.1` or `driver v535.1`.
        if not row or (row[4] and listed_package(row[1]) != row[1]):
            return False
        version = row[2] or row[3] or row[4]
        self._add_listed(row[1], NOT_INSTALLED if version == "?" else version)
        return True

    def _read_collect_env_row(self, text: str) -> bool:
        """Reads a row of collect_env, which picks its packages by name and so is never a complete listing."""
        if not (mark := _COLLECT_ENV_MARK.match(text)):
            return False
        rest = text[mark.end() :]
        if (pin := _PIN.fullmatch(rest)) and (name := listed_package(pin[1])):
            self._claims.add_package(name, pin[3], Trust.LISTED)
        elif (row := _CONDA_ROW.match(rest)) and (name := listed_package(row[1])):
            self._claims.add_package(name, row[2], Trust.LISTED)
            self._read_conda_build(row)
        return True

    def _read_pip_output(self, text: str) -> bool:
        """Reads a line of `pip install` or `pip show`."""
        shown_name, self._shown_name = self._shown_name, ""
        if satisfied := _SATISFIED.fullmatch(text):
            self._add_listed(satisfied[1], satisfied[2])
        elif changed := _CHANGED.fullmatch(text):
            for name, _, version in (word.rpartition("-") for word in changed[2].split()):
                if version[:1].isdigit() and (package := listed_package(name)):
                    if changed[1]:
                        self._claims.mark_uninstalled(package, version)
                    else:
                        self._add_listed(package, version)
        elif shown := _PIP_SHOW.fullmatch(text):
            self._shown_name = shown[1] or ""
            if not (shown_name and shown[2]):
                return False
            self._add_listed(shown_name, shown[2])
        else:
            return False
        return True

    def _read_odd_pin(self, text: str) -> bool:
        """Reads a pin such as `transformers==main` or `torch==2.1.0 (nightly)`, whose version may stay unknown."""
        if not (pin := _ODD_PIN.fullmatch(text)):
            return False
        if name := known_package(pin[1]):
            if re.search(r"\b(?:work|fix|solv|tr[iy]|requir|need|should|instead)|, ?[a-z]+ ?v?\d", pin[2]):
                return False  # a sentence
            vague = re.match(r"\S+ (?:or|and|to|-) |\S+?[/,~]", pin[2])
            self._claims.add_package(name, UNKNOWN_VERSION if vague else pin[2], Trust.TYPED)
        return pin[1].lower() not in ("gpu", "driver")  # those are labels

    def _add_listed(self, name: str, version: str) -> None:
        if package := listed_package(name):
            self._claims.add_package(package, version, Trust.LISTED)


def _literal_names(listed: list[str]) -> set[str]:
    """Which of `bnb` and `pytorch` are, in this listing, the unrelated packages of those names."""
    names = {name.lower() for name in listed}
    literal = {nickname for nickname, name in NICKNAMES.items() if name in names}
    if len(names) >= _LONG_RUN:
        literal.add("bnb")
    return literal
