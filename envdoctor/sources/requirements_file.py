"""A pip requirements file: its includes, constraints, ranges and markers. Plain pins go to the paste reader."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.versions import Placement, place
from envdoctor.runtime.escapes import INVISIBLE
from envdoctor.runtime.files import read_text
from envdoctor.sources.pastes.lines import FRAME
from envdoctor.sources.pastes.names import known_package

_OPTION = re.compile(r"(-[rcefi]|--[a-z-]{3,20})(?:[ =]*(.*))")
_INCLUDES = ("-r", "--requirement")
_CONSTRAINTS = ("-c", "--constraint")
_EDITABLES = ("-e", "--editable")
_INDEX_OPTIONS = (
    "-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--no-index", "--trusted-host", "--pre",
    "--no-binary", "--only-binary", "--prefer-binary", "--require-hashes", "--use-feature",
)  # fmt: skip
_PLAIN_PIN = re.compile(r"[\w.-]+ *===? *\d[\w.!+*-]*")
_LOCATION = re.compile(r"(?:git\+|file:|\.{1,2}/|\.(?=\[|$))\S*|https?://\S*\.(?:whl|zip|tar\.gz)(?:#\S*)?")
_NAMED_IN_URL = re.compile(r"[#&]egg=([\w.-]{1,100})|/([\w.]{1,100})-\d[^/]{0,200}\.whl")
_CONDA_LINE = re.compile(r"(?:name|channels|dependencies|prefix|variables):.*|\s*- .*|\s+\w+:.*")
_CONDA_ITEM = re.compile(r"""\s*- +["']?(?:[\w/-]+::)?(.*?)["']?""")
# A paste may come from a stranger, so it is not trusted to name any file at all.
_INCLUDABLE = (".txt", ".in", ".pip")
_MOST_FILES = 50
_LONGEST_LINE = 2000
_PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14")
_LINUX = {
    "os_name": "posix", "sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64",
    "implementation_name": "cpython", "platform_python_implementation": "CPython",
}  # fmt: skip


class RequirementsFile(NamedTuple):
    text: str  # with its includes filled in, and without the lines that are no plain pins
    ranges: dict[str, str]  # of the libraries that envdoctor knows
    gaps: list[str]
    unpinned: list[str]  # what is required without one version: the ranges, other packages, folders
    is_list: bool = True  # is most of it requirements? In a thread, a range is somebody's advice
    is_conda: bool = False  # an environment.yml


def read_requirements(text: str, source: str, path: str | None) -> RequirementsFile:
    """Read the requirements in a text. Includes are looked for beside `path`; a pipe has none."""
    lines = list(_logical_lines(text))
    stated = [line for _, line in lines if line and not line.startswith("#")]
    count = sum(map(_is_requirement, stated))
    is_conda = "dependencies:" in stated and all(map(_CONDA_LINE.fullmatch, stated))
    if is_conda:
        lines = list(_conda_dependencies(lines))
    elif count * 2 < len(stated):
        return RequirementsFile(text, {}, [], [], is_list=False)
    if stated and stated[0].isalpha() and not known_package(stated[0]):  # a title
        lines = [(number, line) for number, line in lines if line != stated[0]]
    reader = _Reader(source, {os.path.realpath(path)} if path else set())
    reader.read(lines, source, path, constraining=False)
    return reader.result()._replace(is_conda=is_conda)


def _conda_dependencies(lines: list[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """The items under `dependencies:`, those for pip among them, without their channels."""
    section = ""
    for number, line in lines:
        section = line if line[:1].isalpha() else section
        if section == "dependencies:" and (item := _CONDA_ITEM.fullmatch(line)):
            yield number, item[1]


class _Reader:
    def __init__(self, source: str, followed: set[str]) -> None:
        self._source, self._followed = source, followed
        self._kept: list[str] = []
        self._gaps: list[str] = []
        self._required: dict[str, SpecifierSet] = {}
        self._constraints: dict[str, SpecifierSet] = {}
        self._pinned: dict[str, str | None] = {}
        self._unpinned: list[str] = []

    def read(self, lines: list[tuple[int, str]], source: str, path: str | None, *, constraining: bool) -> None:
        source_lines = {number + 1 for number, line in lines if FRAME.search(line)}
        for number, line in lines:
            where, option = f"{source}, line {number}", _OPTION.fullmatch(line)
            if option and option[1] in (*_INCLUDES, *_CONSTRAINTS):
                self._include(option[2], where, path, constraining=constraining or option[1] in _CONSTRAINTS)
            elif option and option[1] in _INDEX_OPTIONS:
                continue  # they decide where a release comes from, not which
            elif option and option[1] in _EDITABLES:
                self._from_location(option[2], where)
            elif _LOCATION.fullmatch(line):
                self._from_location(line, where)
            elif not constraining and _PLAIN_PIN.fullmatch(line):
                self._pin(line)
            elif number not in source_lines and (requirement := _requirement(line)):
                self._require(requirement, where, constraining=constraining)
            elif source == self._source or line.startswith("#"):
                self._kept.append(line)
            elif line:
                self._gaps.append(f"{where} is no requirement, and was not read")

    def result(self) -> RequirementsFile:
        wanted = {*self._required, *self._pinned}
        constrained = self._constraints.keys() & _dependencies(wanted) if self._constraints else ()
        ranges = {}
        for name in dict.fromkeys([*self._required, *sorted(constrained)]):
            specifier = self._required.get(name, SpecifierSet()) & self._constraints.get(name, "")
            if name in self._pinned:
                if place(self._pinned[name], str(specifier)) is Placement.OUTSIDE:
                    self._gaps.append(f"{self._source} pins {name} {self._pinned[name]} and requires {name}{specifier}")
            elif pins := [each.version for each in specifier if each.operator in ("==", "===")]:
                self._kept += [f"{name}=={version}" for version in pins]
            else:
                self._unpinned.append(name)
                if known_package(name) == name:
                    ranges[name] = str(specifier)
        return RequirementsFile("\n".join(self._kept), ranges, self._gaps, self._unpinned)

    def _pin(self, line: str) -> None:
        self._kept.append(line)
        self._pinned[canonicalize_name(line.partition("=")[0].strip())] = line.rpartition("=")[2].strip()

    def _require(self, requirement: Requirement, where: str, *, constraining: bool) -> None:
        name = canonicalize_name(requirement.name)
        applies = _applies(requirement.marker) if requirement.marker else True
        if applies is None:
            self._unpinned.append(name)
        if not applies:
            if known_package(name):
                why = "its marker depends on the version of Python" if applies is None else "it is not for Linux"
                self._gaps.append(f"{where}: {name}{requirement.specifier} was left out, since {why}")
        elif requirement.url:
            self._kept.append(f"{name} @ {requirement.url}")
            self._pinned[name] = None
        else:
            table = self._constraints if constraining else self._required
            table[name] = table.get(name, SpecifierSet()) & requirement.specifier

    def _from_location(self, location: str, where: str) -> None:
        named = _NAMED_IN_URL.search(location)
        last_part = re.split(r"\.git\b|[@#\[]", re.split(r"[/\\]", location.rstrip("/"))[-1])[0]
        if name := (named[1] or named[2]) if named else known_package(last_part):
            self._kept.append(f"{name} @ {location}")
            self._pinned[canonicalize_name(name)] = None
        elif not self._kept or not self._kept[-1].startswith("# Editable"):  # pip freeze names it in that comment
            self._gaps.append(f"{where} installs from a folder or a URL, whose package and version are unknown")

    def _include(self, name: str, where: str, beside: str | None, *, constraining: bool) -> None:
        name = name.strip("\"'")
        path = os.path.normpath(Path(beside or "").parent / name)
        try:
            if beside is None:
                raise EnvdoctorError("give the file itself to --from, not a pipe")
            if Path(name).is_absolute() or "://" in name or not name.lower().endswith(_INCLUDABLE):
                raise EnvdoctorError(f"only a relative path that ends in {' or '.join(_INCLUDABLE)} is followed")
            if not os.path.isfile(path):  # noqa: PTH113 - never raises
                raise EnvdoctorError("there is no such file")
            if len(self._followed) >= _MOST_FILES:
                raise EnvdoctorError(f"at most {_MOST_FILES} files are followed")
            if (real := os.path.realpath(path)) not in self._followed:
                self._followed.add(real)
                self.read(list(_logical_lines(read_text(path))), path, path, constraining=constraining)
        except EnvdoctorError as error:
            self._unpinned.append(name)
            self._gaps.append(f"{where} includes {name}, which was not read: {error}")


def _dependencies(names: set[str]) -> set[str]:
    """The packages, and what their newest recorded releases install with them."""
    from envdoctor.apidrift.record.releases import covers, history

    found, queue = set(names), list(names)
    while queue:
        known = history(queue.pop().replace("-", "_"))
        for text, runs in known.index.requires.items() if known else ():
            needed = _requirement(text) if known and covers(runs, len(known.versions) - 1) else None
            if needed and not needed.marker and (name := canonicalize_name(needed.name)) not in found:
                found.add(name)
                queue.append(name)
    return found


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each requirement on one line, with its number, less its hashes and trailing comment."""
    parts: list[str] = []
    for number, line in enumerate([*INVISIBLE.sub("", text).split("\n"), ""], start=1):
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\") or line.lstrip().startswith("#"):
            whole = " ".join(parts)
            if not whole.lstrip().startswith("#"):
                whole = re.split(r"\s(?:#|--hash[ =])", whole, maxsplit=1)[0]
            yield number - len(parts) + 1, whole.strip() if _is_requirement(whole.strip()) else whole.rstrip()
            parts = []


def _is_requirement(line: str) -> bool:
    if option := _OPTION.fullmatch(line):
        return option[1] in (*_INCLUDES, *_CONSTRAINTS, *_EDITABLES, *_INDEX_OPTIONS)
    return bool(_PLAIN_PIN.fullmatch(line) or _LOCATION.fullmatch(line) or _requirement(line))


def _requirement(line: str) -> Requirement | None:
    with suppress(InvalidRequirement, ValueError, RecursionError):
        return Requirement(line) if len(line) <= _LONGEST_LINE else None
    return None


def _applies(marker: Marker) -> bool | None:
    """Does a marker hold on Linux for x86-64? None if that depends on the version of Python."""
    with suppress(UndefinedComparison, UndefinedEnvironmentName):
        pythons = ({"python_version": each, "python_full_version": f"{each}.0"} for each in _PYTHONS)
        answers = {marker.evaluate(_LINUX | python) for python in pythons}
        return answers.pop() if len(answers) == 1 else None
    return None
