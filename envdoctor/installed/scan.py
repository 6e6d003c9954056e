"""Scans all the installed files at once. This is slow, so collect.py caches the result."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from envdoctor.installed.binaries.faults import extension_fault, numpy_fault, system_library_fault
from envdoctor.installed.binaries.linker import Linker
from envdoctor.installed.binaries.torch_build import inspect_torch, torch_folders
from envdoctor.installed.binaries.torch_process import TorchProcess
from envdoctor.installed.installation import Installation, ModuleOwner
from envdoctor.installed.integrity.file_damage import file_damage
from envdoctor.installed.integrity.record_damage import editable_source, record_damage
from envdoctor.installed.integrity.shadows import external_folders, shadowing_files
from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.installed.packages import InstalledCopy, installed_copies
from envdoctor.installed.records import PackageFiles, recorded_code
from envdoctor.installed.required_imports import RequiredImports
from envdoctor.installed.requirements import training_stack, unmet_requirements
from envdoctor.model.crash import CrashGuard
from envdoctor.model.installs import BinaryFault, Damage
from envdoctor.model.versions import numbers

# The training libraries import these when they find them, without requiring them.
_OPTIONAL = ("scipy", "scikit-learn", "pillow", "pandas", "pyarrow", "sentencepiece", "triton", "apex", "vllm")


def scan_installation(executable: str, interpreter: Interpreter) -> tuple[Installation, set[str]]:
    """Returns what the installed files show, and the paths on which that depends."""
    guard = CrashGuard()
    copies = installed_copies(interpreter)
    packages = {name: found[0] for name, found in copies.items()}
    stack = training_stack(packages, interpreter.markers)

    torch_origin = packages["torch"].origin if "torch" in packages else None
    torch_version, torch_build = guard.run(
        "torch's build", lambda: inspect_torch(interpreter, torch_origin), (None, None)
    )
    if torch_version:
        packages["torch"] = packages.get("torch", InstalledCopy("", [], None))._replace(version=torch_version)
    torch_folder = next(iter(torch_folders(interpreter, torch_origin)), None)

    # Only the packages that training uses are checked file by file.
    stack_files = {
        name: _package_files(name, package)
        for name, package in packages.items()
        if package.dist_info and (name in stack or name in _OPTIONAL)
    }
    owners = {
        module: ModuleOwner(name, files.folder) for name, files in stack_files.items() for module in files.top_level
    }
    imports = RequiredImports(interpreter.path, packages)
    external = external_folders(interpreter)
    damage = guard.run("damaged files", lambda: tuple(_damage(stack_files, copies, interpreter, imports)), ())
    damage += guard.run("shadowing files", lambda: tuple(shadowing_files(external, owners, interpreter, imports)), ())

    paths_read = {*interpreter.path, f"{interpreter.prefix}/conda-meta", *_paths_to_watch(stack_files, copies)}
    if torch_folder:
        paths_read |= {f"{torch_folder}/version.py", f"{torch_folder}/lib/libtorch_python.so"}

    def binary_faults() -> tuple[BinaryFault, ...]:
        linker = Linker(executable, os.environ.get("LD_LIBRARY_PATH", ""), os.environ.get("LD_PRELOAD", ""))
        process = TorchProcess(linker, torch_folder, interpreter) if torch_folder else None
        # A torch that has lost files lacks symbols through no fault of the extensions that need them.
        torch_is_damaged = any(found.package == "torch" and found.breaks for found in damage)
        if process and (torch_is_damaged or not process.has_known_layout):
            process = None
        cuda = torch_build.version if torch_build and torch_build.backend == "cuda" else None
        faults = tuple(_binary_faults(packages, stack_files, linker, process, cuda, imports))
        paths_read.update(linker.paths_read)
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
        damage=damage,
        bitsandbytes_cuda=_bitsandbytes_cuda_versions(stack_files.get("bitsandbytes")),
        module_owners=owners,
        crashes=guard.crashes,
    )
    return installation, paths_read


def _package_files(name: str, package: InstalledCopy) -> PackageFiles:
    return PackageFiles(name, package.folder, recorded_code(package.dist_info), from_conda=package.from_conda)


def _paths_to_watch(
    stack_files: Mapping[str, PackageFiles], copies: Mapping[str, list[InstalledCopy]]
) -> Iterator[str]:
    """Yields the paths whose change invalidates the scan.

    A folder changes when an entry comes or goes, so it stands in for most of its files.
    """
    for package_copies in copies.values():
        for copy in package_copies:
            yield copy.dist_info
            yield f"{copy.dist_info}/METADATA"
            if source := editable_source(copy):
                yield source
    for package in stack_files.values():
        subfolders = {path.rpartition("/")[0] for path in package.sizes}
        files = [*package.binaries, *(f"{module}/__init__.py" for module in package.top_level)]
        yield from (f"{package.folder}/{path}" for path in (*subfolders, *files))


def _damage(
    stack_files: Mapping[str, PackageFiles],
    copies: Mapping[str, list[InstalledCopy]],
    interpreter: Interpreter,
    imports: RequiredImports,
) -> Iterator[Damage]:
    for package in stack_files.values():
        yield from file_damage(package, interpreter, imports)
    yield from record_damage({name: copies[name] for name in stack_files}, interpreter)


def _binary_faults(
    packages: Mapping[str, InstalledCopy],
    stack_files: Mapping[str, PackageFiles],
    linker: Linker,
    process: TorchProcess | None,
    cuda: str | None,
    imports: RequiredImports,
) -> Iterator[BinaryFault]:
    """Yields the faults of torch's CUDA libraries, and then at most one fault for each package."""
    if process:
        yield from process.faults()
    has_numpy_2 = "numpy" in packages and numbers(packages["numpy"].version) >= (2,)
    for name, package in packages.items():
        files = stack_files.get(name)
        fault = None
        if process and name != "torch" and (files or _requires(package, "torch")):
            fault = extension_fault(files or _package_files(name, package), process, cuda)
        if files:
            fault = fault or system_library_fault(files, linker, imports)
            if has_numpy_2 and (name in ("torch", "pyarrow") or _requires(package, "numpy")):
                fault = fault or numpy_fault(files)
        if fault:
            yield fault


def _requires(package: InstalledCopy, name: str) -> bool:
    """Whether the package requires another, apart from its extras."""
    return any(re.match(rf"{name}(?![\w.-])", line) and "extra ==" not in line for line in package.requires)


def _bitsandbytes_cuda_versions(package: PackageFiles | None) -> tuple[str, ...] | None:
    """Returns the CUDA versions for which bitsandbytes has a library.

    They come from its folder and not from its RECORD, since people add a library that they built themselves.
    """
    if package is None or "bitsandbytes" not in package.top_level:
        return None
    files = Path(package.folder, "bitsandbytes").glob("libbitsandbytes_cuda*")
    matches = (re.match(r"libbitsandbytes_cuda(\d+)(\d)\b", file.name) for file in files)
    return tuple(sorted({f"{match[1]}.{match[2]}" for match in matches if match}, key=numbers))
