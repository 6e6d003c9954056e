"""Puts one question to uv's resolver, with the installed packages as its preferences."""

import re
import sys
from functools import cached_property
from itertools import count
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from envdoctor.fix.installed_packages import Holdings
from envdoctor.fix.stub_wheels import write_stub
from envdoctor.fix.uv import Uv, UvFailed

_ROOT = "the-plan"
_SOURCE_ONLY = ("deepspeed",)  # of all others only wheels are taken: building runs code, and may take hours
_PLATFORMS = {"linux": "x86_64-manylinux_2_28", "windows": "windows", "macos": "macos"}


class Index:
    def __init__(self, holdings: Holdings, uv: Uv) -> None:
        self._holdings, self._uv, self._serial = holdings, uv, count()

    @cached_property
    def answers(self) -> bool:
        """Can uv resolve even nothing? Not with a cache that it cannot write, or settings that it cannot read."""
        try:
            self._uv.pip("compile", [], None, *self._options)
        except UvFailed:
            return False
        return True

    def lacks(self, name: str, index: str | None) -> bool:
        try:
            self._uv.pip("compile", [name], index, "--no-deps", *self._options)
        except UvFailed as error:
            return bool(re.search("not found in the|no versions of", str(error)))
        return False

    def compile(
        self,
        direct: list[str],
        indirect: list[str],
        limits: list[str],
        held: frozenset[str],
        moving: set[str],
        index: str | None,
    ) -> tuple[dict[str, Version], dict[str, tuple[str, ...]]]:
        """The lowest releases for `direct` and the highest for `indirect`, and who requires each package."""
        holdings, uv = self._holdings, self._uv
        pinned = {name: version for name in sorted(held) if (version := holdings.version(name))}
        # A held package is a stub without requirements, so that nothing is looked up for it. They hold as constraints.
        stubs = [f"{name} @ {write_stub(uv.scratch / 'held', name, v).as_uri()}" for name, v in pinned.items()]
        needs = {f"{need.name}{need.specifier}" for name in held for need in holdings.met_needs(name)}
        uv.file("constraints.txt", [*stubs, *limits, *sorted(needs)])
        root = write_stub(uv.scratch / str(next(self._serial)), _ROOT, Version("0"), indirect)
        lines = [
            f"--find-links {self._installed}",
            "--constraint constraints.txt",
            *direct,
            f"{_ROOT} @ {root.as_uri()}",
        ]
        preferred = [f"{name}=={v}" for name in holdings.packages.keys() - moving if (v := holdings.version(name))]
        pins = uv.file("pins.txt", preferred)  # uv starts from this file, and writes its answer there
        options = ["--output-file", pins, "--resolution", "lowest-direct"]
        unknown = (
            (held - pinned.keys()) | ({"torch"} - moving - holdings.packages.keys()) | (holdings.kept.keys() - held)
        )
        if unknown:
            options += ["--override", uv.file("unknown.txt", [f"{name}; sys_platform == 'none'" for name in unknown])]
        uv.pip("compile", lines, index, *options, *self._options)
        answer = Path(pins).read_text(encoding="utf-8")
        found = re.findall(r"^([\w.-]+)(?:\[.*\])?(?:==(\S+)| @ \S+)(?:.*# via (.*))?", answer, re.MULTILINE)
        versions = {str(canonicalize_name(name)): Version(version) for name, version, _ in found if version}
        askers = {name: [each for each in via.split(", ") if each in versions] for name, _, via in found}
        return versions, {name: tuple(each) for name, each in askers.items()}

    @cached_property
    def _installed(self) -> str:
        folder = self._uv.scratch / "installed"
        folder.mkdir(exist_ok=True)
        for name, holding in self._holdings.packages.items():
            if holding.version:
                write_stub(folder, name, holding.version, holding.declared)
        return folder.as_uri()

    @cached_property
    def _options(self) -> list[str]:
        environment, markers = self._holdings.environment, self._holdings.markers
        options = ["--no-header", "--annotation-style", "line", "--only-binary", ":all:"]
        options += [word for name in _SOURCE_ONLY for word in ("--no-binary", name)]
        if "implementation_name" in markers and environment.interpreter:  # a live one
            return [*options, "--python", environment.interpreter]
        platform = _PLATFORMS[environment.platform or "linux"]
        platform = platform.replace("x86_64", "aarch64") if environment.machine == "aarch64" else platform
        python = ["--python-version", markers["python_full_version"]] if "python_full_version" in markers else []
        return [*options, "--python", sys.executable, "--python-platform", platform, *python]

    def in_plain_words(self, problem: str, fixed: set[str]) -> str:
        """uv speaks of the stubs, and does not know whose requirement a constraint is."""
        holdings = self._holdings
        text = re.sub(r"^No solution found when resolving dependencies:?( cause:)? | hint:.*", "", problem)
        text = re.sub(rf"{_ROOT}(==0)?", "the plan", text)
        named = set(re.findall(r"[a-z][\w-]*", text))
        stays = [
            f"{name} {holdings.environment.packages[name]} stays"
            + (f", because {holdings.kept[name]}" if name in holdings.kept else "")
            + "".join(f", and requires {need.name}{need.specifier}" for need in needs)
            for name in sorted(fixed)
            if (needs := [n for n in holdings.met_needs(name) if n.specifier and n.name in named]) or name in named
        ]
        return " ".join([text, *(f"{each}." for each in stays)])
