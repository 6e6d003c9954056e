"""Which training libraries a job does not import, as far as its own code shows."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from envdoctor.apidrift.model import top
from envdoctor.apidrift.usercode.modules import OwnCode
from envdoctor.facts import needed_packages
from envdoctor.libraries.imports import import_table
from envdoctor.libraries.layout import STANDARD_LIBRARY, layout
from envdoctor.model.environment import TRAINER, Environment
from envdoctor.model.job import Job

_OF_THE_TRAINER = re.compile(r"(?:Seq2Seq)?(?:Trainer|TrainingArguments)|trainer(?:_seq2seq)?|training_args\w*")
_LOADS_THE_TRAINER = re.compile(r"transformers\.(?:\*|(?:Seq2Seq)?Trainer\b|trainer(?:_seq2seq)?\b)")


def with_job_imports(
    environment: Environment, job: Job, code: OwnCode, certain: Collection[str], *, complete: bool
) -> Environment:
    """`certain` has the dotted paths that are sure to be imported. `complete`: is `code` all that the job runs?"""
    table = import_table()
    sure = {*_libraries_of(certain), *_needed_by(job.without_assumptions())}
    possible = {*sure, *_libraries_of(code.imports), *_needed_by(job)}
    if job.source_kind("framework") != "set":  # a script may build the arguments alone, or Trainer under a condition
        sure.discard(TRAINER)
    if any(map(_LOADS_THE_TRAINER.match, certain)):
        sure.add(TRAINER)
    elif _names_the_trainer(code):
        possible.add(TRAINER)
    libraries = table.libraries
    known = (libraries - table.frameworks) | {"trl"} | table.self_contained | STANDARD_LIBRARY
    complete = complete and code.complete and possible <= known
    loaded = table.loaded_by(sure, surely=True)
    may_load = table.loaded_by(possible | sure, surely=False) if complete else libraries
    return replace(
        environment,
        script_imports=_installed(map(top, certain), environment),
        not_imported=_installed(libraries - may_load, environment),
        maybe_imported=_installed(libraries & may_load - loaded, environment),
    )


def _libraries_of(paths: Iterable[str]) -> Iterator[str]:
    submodules = [name for name in import_table().brings if "." in name]
    for path in paths:
        yield top(path)
        yield from (name for name in submodules if f"{path}.".startswith(f"{name}."))


def _needed_by(job: Job) -> Iterator[str]:
    """The libraries that the job's facts call for, as far as the import table has them."""
    if job.facts.get("framework") == "transformers":
        yield TRAINER
    modules = (layout().module_of(need.package) for _, need in needed_packages(job.facts))
    yield from import_table().libraries.intersection(modules)


def _names_the_trainer(code: OwnCode) -> bool:
    """Other packages have a Trainer too, so only a name that is taken from transformers counts."""
    words = {word for path in code.imports if top(path) == "transformers" for word in path.split(".")}
    for module in code.modules:
        imports = [each for node in module.nodes if isinstance(node, ast.Import) for each in node.names]
        aliases = {each.asname or top(each.name) for each in imports if top(each.name) == "transformers"}
        for node in module.nodes:
            match node:
                case ast.Attribute(value=ast.Name(id=name)) if name in aliases:
                    words.add(node.attr)
                case ast.Name() if "*" in words:
                    words.add(node.id)
    return any(map(_OF_THE_TRAINER.fullmatch, words))


def _installed(modules: Iterable[str], environment: Environment) -> tuple[str, ...]:
    names = {module if module == TRAINER else layout().distribution_of(module) for module in modules}
    return tuple(sorted(name for name in names if top(name) in environment.packages))
