"""All that a job's scripts, config and flags ask of the libraries, and which of the libraries it imports at all."""

import ast
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.apidrift.guards import atoms
from envdoctor.apidrift.model import Script, Step, top
from envdoctor.apidrift.record.releases import recorded_libraries
from envdoctor.apidrift.record.stack import serving
from envdoctor.apidrift.usercode.cells import Cells, place_in, until_trained
from envdoctor.apidrift.usercode.changes import patched_names, reinstalled
from envdoctor.apidrift.usercode.imports import with_job_imports
from envdoctor.apidrift.usercode.modules import Module, OwnCode
from envdoctor.apidrift.usercode.script import possible_steps, sure_steps
from envdoctor.apidrift.usercode.settings import settings_needs
from envdoctor.apidrift.usercode.statements import read_variables
from envdoctor.apidrift.walk.stack import split_atom
from envdoctor.frameworks import PATCHING_MODULES, framework_of
from envdoctor.jobs.launch.launchers import Launch
from envdoctor.jobs.reader import ParsedJob
from envdoctor.libraries.imports import import_table
from envdoctor.libraries.layout import layout
from envdoctor.model.environment import TRAINER, Environment
from envdoctor.model.job import Job
from envdoctor.model.settings import RawConfigs, named

_IMPORTS = ("module", "import")
_NEEDED_TO_CHECK = ("torch", "pip")  # whether probes can run, and how a fix installs, hang on these


class Needs(NamedTuple):
    environment: Environment  # with the libraries that the job does not import
    scripts: list[Script]
    gaps: list[str]


def read_needs(
    reading: ParsedJob, setup: RawConfigs, job: Job, environment: Environment, folders: Sequence[str]
) -> Needs:
    """`folders` are those that Python puts first on the job's path."""
    package = _package_of(reading.launch)
    code = OwnCode(reading.scripts, folders, environment, package)
    shell = "\n".join(notebook.shell for notebook in reading.notebooks.values())
    installs = reinstalled(code.modules, shell, environment)
    replaced = tuple(sorted(code.names & recorded_libraries() | installs))
    patched = tuple(sorted(patched_names(code.modules)))
    scripts, certain = [], code.always_imported([package] if package else [])
    gaps = [f"the job puts its own {name} on sys.path, and that was not found" for name in sorted(code.unseen_copies)]
    for (name, _), module in zip(reading.scripts, code.scripts, strict=True):
        try:
            sure, possible = _steps(name, module, reading, setup)
        except RecursionError:  # generated code
            gaps.append(f"{name} was not checked against the libraries: it is nested too deeply")
            sure, possible = [], []
        imported = code.always_imported(step.target for step in sure if step.kind in _IMPORTS)
        certain |= imported | {step.target for step in sure if top(step.target) == "transformers"}
        script = Script(name, tuple(sure), tuple(possible), tuple(sorted(set(map(top, imported)))), patched, replaced)
        scripts.append(_of_libraries(script, code, environment))
    scripts += settings_needs(setup, reading.launch, code, job)
    environment = _with_imports(environment, job, reading, code, certain)
    if installs:
        gaps.append("the job installs packages itself, and those were not checked; check again once they are installed")
        environment = _before_installing(environment, installs)
    return Needs(environment, scripts, gaps)


def _package_of(launch: Launch | None) -> str:
    """That of a module that is run with `-m`."""
    if launch is None or launch.flags.keys().isdisjoint(("m", "module")):
        return ""
    return ".".join(PurePath(launch.script or "").parent.parts)


def _before_installing(environment: Environment, modules: Collection[str]) -> Environment:
    """What is absent may yet come, and the installed release of these modules may never be imported."""
    changed = {layout().distribution_of(module) for module in modules}.intersection(environment.packages)
    return replace(
        environment,
        packages_complete=False,
        absent=tuple(filter(environment.lacks, _NEEDED_TO_CHECK)),
        maybe_imported=tuple(sorted({*environment.maybe_imported, *changed} - {*environment.not_imported})),
    )


def _steps(name: str, module: Module, reading: ParsedJob, setup: RawConfigs) -> tuple[list[Step], list[Step]]:
    """Those that are sure to be taken, and all that may be."""
    variables = read_variables(module.nodes, named(setup.trainer))
    if reading.gaps or (reading.launch and reading.launch.hides_arguments):  # any switch may be among what was not read
        variables = variables._replace(switched_off=frozenset())
    possible = possible_steps(module.tree, variables)
    if (notebook := reading.notebooks.get(name)) is None or not notebook.cells:
        return sure_steps(module.tree, variables), possible
    # Where a command in it does the training, any of its Python may come afterwards.
    needed = until_trained(module.tree, notebook.cells) or (ast.Module([], []) if reading.launch else module.tree)
    return _in_cells(sure_steps(needed, variables), notebook.cells), _in_cells(possible, notebook.cells)


def _in_cells(steps: Iterable[Step], cells: Cells) -> list[Step]:
    places = ((step, place_in(cells, step.line)) for step in steps)
    return [replace(step, cell=cell, line=line) for step, (cell, line) in places]


def _of_libraries(script: Script, code: OwnCode, environment: Environment) -> Script:
    """With only the steps that rely on a library on record, and the imports of frameworks that patch those."""
    libraries = recorded_libraries() - code.names - _namesakes(script.possible, environment)
    patching = {top(path): PATCHING_MODULES[top(path)] for path in code.imports if top(path) in PATCHING_MODULES}
    rewritten = {name for framework in patching.values() if framework.patches for name in framework.patches.rewritten}

    def counts(step: Step) -> bool:
        if top(step.target) in PATCHING_MODULES:
            return step.kind == "module"
        return top(step.target) in libraries and not (step.keyword and top(step.target) in rewritten)

    sure = [step for step in script.sure if counts(step) and not _asks_about(step, code.names)]
    for module in patching:
        if not any(top(step.target) == module for step in sure):  # there is no telling when it is imported
            sure.insert(0, Step("module", module))
    return replace(script, sure=tuple(sure), possible=tuple(filter(counts, script.possible)))


def _namesakes(steps: Iterable[Step], environment: Environment) -> set[str]:
    """Libraries that are not installed, and are asked for a name that no release had: the job has its own of those."""
    absent = {module for module in recorded_libraries() if environment.lacks(layout().distribution_of(module))}
    imports = (step for step in steps if step.kind in _IMPORTS and top(step.target) in absent)
    return {top(step.target) for step in imports if not serving(step, top(step.target), environment)}


def _asks_about(step: Step, own: Collection[str]) -> bool:
    """Does its guard ask whether an own module can be imported? The installed packages cannot answer that."""
    return any(split_atom(atom)[0] in own for atom in atoms(step.guard))


def _of_unread_program(environment: Environment, job: Job, launch: Launch | None) -> Environment:
    """The whole stack is judged, but another framework may well train in a loop of its own."""
    program = re.split(r"\W", launch.script or launch.start.program)[0] if launch else ""
    is_doubtful = framework_of(job.facts).uses_trainer is None and program not in import_table().frameworks
    return replace(environment, maybe_imported=(TRAINER,)) if is_doubtful else environment


def _with_imports(
    environment: Environment, job: Job, reading: ParsedJob, code: OwnCode, certain: set[str]
) -> Environment:
    launch, names = reading.launch, {PurePath(name).name for name, _ in reading.scripts}
    if not names or (launch and (launch.dialect or PurePath(launch.script or "").name not in names)):
        return _of_unread_program(environment, job, launch)
    if launch and launch.launcher in ("accelerate", "deepspeed"):
        certain = certain | {launch.launcher}
    # A notebook's magics may run any other code.
    return with_job_imports(environment, job, code, certain, complete=not reading.notebooks)
