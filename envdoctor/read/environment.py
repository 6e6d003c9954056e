"""An environment from the files given with --from."""

import re
from collections.abc import Iterable

from envdoctor.knowledge.files import display_name, read_text
from envdoctor.model.environment import Environment
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.job import Job
from envdoctor.read.saved_report import Facts, read_saved_report

_JSON_OBJECT = re.compile(r'\s*\{\s*["}]')


def read_environment(paths: Iterable[str]) -> tuple[Environment, Job]:
    """The facts of all the files, and the job of any report among them. A later file corrects an earlier one."""
    return environment_in((read_text(path), display_name(path)) for path in paths)


def environment_in(texts: Iterable[tuple[str, str]]) -> tuple[Environment, Job]:
    """The same, from texts and their names."""
    facts: Facts = {"packages": {}}
    job = Job()
    for text, source in texts:
        found, found_job = _read(text, source)
        facts = _corrected(facts, found)
        job = found_job.without_assumptions().over(job.without_assumptions()).over(found_job.over(job))
    return Environment(**facts), job


def _corrected(earlier: Facts, later: Facts) -> Facts:
    packages = later.get("packages", {})
    restated = {*later, *packages, *later.get("absent", ())}
    replaced = restated & earlier["packages"].keys()
    kept = {key: value for key, value in earlier.items() if not (key == "torch_build" and "torch" in restated)}
    kept["unmet_requirements"] = tuple(
        unmet for unmet in earlier.get("unmet_requirements", ()) if replaced.isdisjoint({unmet.package, unmet.needs})
    )
    facts = kept | later
    for field in ("packages", "conflicts"):
        standing = {key: value for key, value in earlier.get(field, {}).items() if key not in restated}
        facts[field] = standing | later.get(field, {})
    if "absent" in earlier:
        facts["absent"] = (*(name for name in earlier["absent"] if name not in restated), *later.get("absent", ()))
    facts["packages_complete"] = earlier.get("packages_complete", False) or later.get("packages_complete", False)
    return facts


def _read(text: str, source: str) -> tuple[Facts, Job]:
    if not text.strip():
        raise EnvdoctorError(f"nothing was recognised in {source}: it is empty")
    refusal = None
    if _JSON_OBJECT.match(text):
        try:
            return read_saved_report(text, source)
        except EnvdoctorError as error:
            if '"schema"' in text:
                raise
            refusal = error  # unless it is a log that starts with a line of JSON
    from envdoctor.read.paste import parse_paste  # its patterns are slow to compile

    paste = parse_paste(text, source)
    if paste.recognised:
        return paste.facts, paste.job
    raise refusal or EnvdoctorError(
        f"nothing was recognised in {source}. Expected the output of `pip freeze`, `pip list`, `conda list`, "
        "`transformers env`, `collect_env`, `nvidia-smi` or the like, versions such as `peft 0.4, torch==2.0.1`, "
        "or a report from envdoctor."
    )
