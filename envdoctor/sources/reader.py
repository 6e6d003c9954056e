"""An environment from the files given with --from."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import Job
from envdoctor.model.lists import some_of
from envdoctor.model.paste import Pasted, SavedOutcome
from envdoctor.runtime.files import STDIN, display_name, read_text
from envdoctor.sources.pastes.names import UNKNOWN_VERSION
from envdoctor.sources.pastes.unread import LIBRARIES, unread_versions
from envdoctor.sources.saved_report import Facts, embedded_reports, first_report, read_saved_report

_JSON_OBJECT = re.compile(r'\s*\{\s*["}]')
_SIGN_OF_FAILURE = re.compile(r"Traceback|Error\b|Exception\b|Segmentation fault|core dumped|Killed|oom.kill")
_EXPECTED = (
    "Expected the output of `pip freeze`, `pip list`, `conda list`, `transformers env`, `collect_env`, `nvidia-smi` or "
    "the like, a requirements file, versions such as `peft 0.4, torch==2.0.1`, or a report from envdoctor."
)


class _File(NamedTuple):
    source: str
    text: str
    facts: Facts
    job: Job
    ranges: Mapping[str, str] = {}
    gaps: tuple[str, ...] = ()
    is_requirements: bool = False  # it says what to install, and not what is installed


def read_pastes(paths: Iterable[str], *, allow_empty: bool = False) -> Pasted:
    """All that the files say. A later file corrects an earlier one."""
    texts = ((read_text(path), path) for path in paths)
    return pasted_in(each for each in texts if each[0].strip() or not allow_empty)


def pasted_in(texts: Iterable[tuple[str, str]]) -> Pasted:
    """The same, from texts and their paths."""
    facts: Facts = {"packages": {}}
    job, files = Job(), []
    for text, path in texts:
        files.append(file := _read(text, path))
        facts = _corrected(facts, file.facts)
        job = file.job.without_assumptions().over(job.without_assumptions()).over(file.job.over(job))
    required = {name: specifier for file in files for name, specifier in file.ranges.items()}
    known = {name for name, version in facts["packages"].items() if version != UNKNOWN_VERSION}
    ranges = {name: required[name] for name in required.keys() - known - set(facts.get("absent", ()))}
    facts["packages"] |= dict.fromkeys(sorted(ranges), UNKNOWN_VERSION)
    environment = Environment(**facts)
    is_partial = bool(files) and not environment.packages_complete
    partial = _partial_gaps(files, environment, sorted(ranges)) if is_partial else ()
    return Pasted(
        environment,
        job,
        ranges=dict(sorted(ranges.items())),
        unread=(*(gap for file in files for gap in file.gaps), *_unread(files, environment)),
        gaps=(*partial, *_unknown_versions(environment, ranges)),
        with_failure=tuple(file.source for file in files if _shows_a_failure(file)),
        saved=tuple(_saved_outcomes(files)),
    )


def _unread(files: list[_File], environment: Environment) -> Iterator[str]:
    settled = {*environment.packages, *environment.absent, *environment.conflicts}
    for file in files:
        reports = set(embedded_reports(file.text))
        if len(reports) > 1:
            yield f"{file.source} holds several reports, and only the first was read"
        elif not reports:  # whose findings name versions that are not installed
            yield from unread_versions(file.text, file.source, settled, rows_only=environment.packages_complete)


def _shows_a_failure(file: _File) -> bool:
    if not _SIGN_OF_FAILURE.search(file.text) or first_report(file.text):  # a report has its own findings
        return False
    from envdoctor.logs.reader import parse_log

    log = parse_log(file.text.split("\n"), file.source)
    return bool(log.failure and log.failure.exception) and not log.survived


def _partial_gaps(files: list[_File], environment: Environment, unpinned: list[str]) -> Iterator[str]:
    """What is missing from files that do not list every package."""
    with_packages = [file for file in files if file.facts.get("packages") or file.ranges]
    if with_packages and all(file.is_requirements for file in with_packages):
        sources = some_of([file.source for file in with_packages])
        nor = f", nor which release of {some_of(unpinned)} gets installed" if unpinned else ""
        yield (
            f"The requirements in {sources} were not resolved, so it is not known what they bring with them{nor}. "
            "Give the whole `pip freeze` of an installation instead"
        )
    if environment.packages.keys().isdisjoint(LIBRARIES):
        yield "Neither torch nor a Hugging Face library was checked: the text gives no version of one"


def _unknown_versions(environment: Environment, ranges: Mapping[str, str]) -> Iterator[str]:
    """A range and a conflict have messages of their own."""
    explained = {*ranges, *environment.conflicts}
    unknown = [
        name for name in LIBRARIES if environment.packages.get(name) == UNKNOWN_VERSION and name not in explained
    ]
    if unknown:
        yield f"The version of {some_of(unknown)} is not given, so it was not checked; `pip list` shows it"


def _saved_outcomes(files: list[_File]) -> Iterator[SavedOutcome]:
    for file in files:
        if "envdoctor" in file.text:
            from envdoctor.sources.saved_outcome import read_outcome

            if outcome := read_outcome(file.text):
                yield SavedOutcome(file.source, *outcome, Environment(**file.facts), file.job)


def _corrected(earlier: Facts, later: Facts) -> Facts:
    packages = later.get("packages", {})
    restated = {*later, *packages, *later.get("absent", ())}
    replaced = restated & earlier["packages"].keys()
    kept = {key: value for key, value in earlier.items() if not (key == "torch_build" and "torch" in restated)}
    kept["unmet_requirements"] = tuple(
        unmet for unmet in earlier.get("unmet_requirements", ()) if replaced.isdisjoint({unmet.package, unmet.needs})
    )
    facts = kept | later
    for field in ("packages", "conflicts", "origins"):
        standing = {key: value for key, value in earlier.get(field, {}).items() if key not in restated}
        facts[field] = standing | later.get(field, {})
    if "absent" in earlier:
        facts["absent"] = (*(name for name in earlier["absent"] if name not in restated), *later.get("absent", ()))
    facts["packages_complete"] = earlier.get("packages_complete", False) or later.get("packages_complete", False)
    return facts


def _read(text: str, path: str) -> _File:
    source = display_name(path)
    if not text.strip():
        raise EnvdoctorError(f"nothing was recognised in {source}: it is empty")
    refusal = None
    if _JSON_OBJECT.match(text):
        try:
            return _File(source, text, *read_saved_report(text, source))
        except EnvdoctorError as error:
            if '"schema"' in text:
                raise
            refusal = error  # unless it is a log that starts with a line of JSON
    # Their patterns are slow to compile.
    from envdoctor.sources.paste import parse_paste
    from envdoctor.sources.requirements_file import read_requirements

    listed = read_requirements(text, source, path if os.path.isfile(path) and path != STDIN else None)  # noqa: PTH113
    paste = parse_paste(listed.text, source)
    if not (paste.recognised or listed.ranges):
        raise refusal or EnvdoctorError(
            f"nothing was recognised in {source}. {'. '.join([*listed.gaps[:1], _EXPECTED])}"
        )
    facts = paste.facts
    if listed.unpinned and facts.get("packages_complete"):
        facts = facts | {"packages_complete": False}
    describes_a_machine = not facts.keys().isdisjoint(("python", "platform", "gpus", "driver"))
    is_requirements = listed.is_list and (listed.is_conda or bool(listed.unpinned) or not describes_a_machine)
    return _File(source, text, facts, paste.job, listed.ranges, tuple(listed.gaps), is_requirements)
