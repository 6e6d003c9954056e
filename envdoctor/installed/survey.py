"""Reads everything about the installed files in one go, and notes what the answer depends on."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from envdoctor.installed.binaries import faults as binaries
from envdoctor.installed.binaries.linker import Linker
from envdoctor.installed.binaries.torch_build import inspect_torch, torch_folders
from envdoctor.installed.binaries.torch_process import TorchProcess
from envdoctor.installed.integrity import damage, shadows
from envdoctor.installed.integrity.record_damage import editable_source, record_damage
from envdoctor.installed.integrity.records import Contents, recorded_code
from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.installed.model import Installation
from envdoctor.installed.packages import Installed, installed_copies
from envdoctor.installed.required_imports import Reach
from envdoctor.installed.requirements import training_stack, unmet_requirements
from envdoctor.model.crash import CrashGuard
from envdoctor.model.installs import BinaryFault, Damage
from envdoctor.model.versions import numbers

# The training libraries import these when they find them, without requiring them.
_OPTIONAL = ("scipy", "scikit-learn", "pillow", "pandas", "pyarrow", "sentencepiece", "triton", "apex", "vllm")


def survey(executable: str, interpreter: Interpreter) -> tuple[Installation, set[str]]:
    guard = CrashGuard()
    copies = installed_copies(interpreter)
    packages = {name: each[0] for name, each in copies.items()}
    stack = training_stack(packages, interpreter.markers)
    torch_origin = packages["torch"].origin if "torch" in packages else None
    torch_version, torch_build = guard.run(
        "torch's build", lambda: inspect_torch(interpreter, torch_origin), (None, None)
    )
    if torch_version:
        packages["torch"] = packages.get("torch", Installed("", [], None))._replace(version=torch_version)
    torch = next(iter(torch_folders(interpreter, torch_origin)), None)

    core = {
        name: _contents(name, package)
        for name, package in packages.items()
        if package.info and (name in stack or name in _OPTIONAL)
    }
    reach = Reach(interpreter.path, packages)
    modules = {top: (name, each.folder) for name, each in core.items() for top in each.top_level}
    found = guard.run("damaged files", lambda: tuple(_damage(core, copies, interpreter, reach)), ())
    places = shadows.places(interpreter)
    found += guard.run("shadowing files", lambda: tuple(shadows.shadows(places, modules, interpreter, reach)), ())

    read = {*interpreter.path, f"{interpreter.prefix}/conda-meta", *_watched(core, copies)}
    if torch:
        read |= {f"{torch}/version.py", f"{torch}/lib/libtorch_python.so"}

    def binary_faults() -> tuple[BinaryFault, ...]:
        linker = Linker(executable, os.environ.get("LD_LIBRARY_PATH", ""), os.environ.get("LD_PRELOAD", ""))
        process = TorchProcess(linker, torch, interpreter) if torch else None
        cuda = torch_build.version if torch_build and torch_build.backend == "cuda" else None
        # A torch that has lost files lacks symbols through no fault of those who need them.
        whole = not any(each.package == "torch" and each.breaks for each in found)
        faults = tuple(_binary_faults(packages, core, linker, process if whole else None, cuda, reach))
        read.update(linker.consulted)
        return faults

    on_linux = interpreter.markers["sys_platform"] == "linux"
    installation = Installation(
        packages={name: package.version for name, package in packages.items()},
        origins={name: package.origin for name, package in packages.items() if package.origin},
        unmet_requirements=guard.run(
            "requirements", lambda: unmet_requirements(packages, stack, interpreter.markers), ()
        ),
        torch_build=torch_build,
        binary_faults=guard.run("compiled packages", binary_faults, None) if on_linux else None,
        damage=found,
        bitsandbytes_cuda=_bitsandbytes_cuda(core.get("bitsandbytes")),
        modules=modules,
        crashes=guard.crashes,
    )
    return installation, read


def _contents(name: str, package: Installed) -> Contents:
    by_conda = package.origin is not None and package.origin.kind == "conda"
    return Contents(name, package.folder, recorded_code(package.info), by_conda)


def _watched(core: Mapping[str, Contents], copies: Mapping[str, list[Installed]]) -> Iterator[str]:
    """A folder changes when an entry comes or goes, which spares a look at each of its files."""
    for copy in (copy for each in copies.values() for copy in each):
        yield from (copy.info, f"{copy.info}/METADATA")
        yield from filter(None, [editable_source(copy)])
    for package in core.values():
        inner = {path.rpartition("/")[0] for path in package.files}
        files = [*package.binaries, *(f"{top}/__init__.py" for top in package.top_level)]
        yield from (f"{package.folder}/{path}" for path in (*inner, *files))


def _damage(
    core: Mapping[str, Contents], copies: Mapping[str, list[Installed]], interpreter: Interpreter, reach: Reach
) -> Iterator[Damage]:
    for package in core.values():
        yield from damage.file_damage(package, interpreter, reach)
    yield from record_damage({name: copies[name] for name in core}, interpreter)


def _binary_faults(
    packages: Mapping[str, Installed],
    core: Mapping[str, Contents],
    linker: Linker,
    process: TorchProcess | None,
    cuda: str | None,
    reach: Reach,
) -> Iterator[BinaryFault]:
    if process and not any(each.name == "libc10.so" and each.readable for each in process.core.libraries):
        process = None  # a layout that is not known
    if process:
        yield from process.faults()
    numpy_2 = "numpy" in packages and numbers(packages["numpy"].version) >= (2,)
    for name, package in packages.items():
        fault = None
        if process and name != "torch" and (name in core or _requires(package, "torch")):
            fault = binaries.extension_fault(core.get(name) or _contents(name, package), process, cuda)
        if name in core:
            fault = fault or binaries.system_fault(core[name], linker, reach)
            if numpy_2 and (name in ("torch", "pyarrow") or _requires(package, "numpy")):
                fault = fault or binaries.numpy_fault(core[name])
        if fault:
            yield fault


def _requires(package: Installed, name: str) -> bool:
    return any(re.match(rf"{name}(?![\w.-])", text) and "extra ==" not in text for text in package.requires)


def _bitsandbytes_cuda(package: Contents | None) -> tuple[str, ...] | None:
    """From the folder and not the record, since people add a library that they built themselves."""
    if package is None or "bitsandbytes" not in package.top_level:
        return None
    files = Path(package.folder, "bitsandbytes").glob("libbitsandbytes_cuda*")
    found = (re.match(r"libbitsandbytes_cuda(\d+)(\d)\b", file.name) for file in files)
    return tuple(sorted({f"{each[1]}.{each[2]}" for each in found if each}, key=numbers))
