"""Small real installs: shared objects from gcc, and packages with a RECORD."""

import os
import subprocess
import sys
import time

from msgspec.structs import asdict

from envdoctor.installed.checks import installed_file_findings
from envdoctor.installed.collect import read_installation
from envdoctor.installed.interpreter.find import describe_interpreter
from envdoctor.installed.toolkit import toolchain
from envdoctor.model.environment import Environment
from envdoctor.model.job import Job
from envdoctor.model.source import SET_OPTION
from envdoctor.runtime.cache import Cache


def library(path, defines=(), uses=(), weak=(), texts=(), needs=(), rpath=None, runpath=None, version=None):
    """Compiles a shared library that defines and uses these symbols, holds these strings and links to `needs`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    source = [
        *(f"void {name}(void) {{}}" for name in defines),
        *(f"void {name}(void);" for name in uses),
        *(f"__attribute__((weak)) void {name}(void);" for name in weak),
        *(f'const char *text{index} = "{text}";' for index, text in enumerate(texts)),
        f"void *used[] = {{{', '.join([*uses, *weak, '0'])}}};",
    ]
    options = [f"-Wl,-soname,{path.name}", "-Wl,--no-as-needed", "-nostdlib"]
    if rpath or runpath:
        options += [f"-Wl,-rpath,{rpath or runpath}", "-Wl,--disable-new-dtags" if rpath else "-Wl,--enable-new-dtags"]
    if version:
        path.with_suffix(".map").write_text(f"{version} {{ global: *; }};")
        options.append(f"-Wl,--version-script,{path.with_suffix('.map')}")
    command = ["gcc", "-shared", "-fPIC", *options, "-o", path, "-xc", "-", "-xnone", *needs]
    subprocess.run(command, input="\n".join(source).encode(), check=True)
    return path


def loads(*libraries):
    """Whether the real dynamic linker loads these libraries, one after the other."""
    code = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"
    return subprocess.run([sys.executable, "-S", "-c", code, *libraries], capture_output=True).returncode == 0


def install(venv, name, version, files, *requires):
    """Installs a package with a RECORD. `files` has the text of each file, or None for one that is there already."""
    for path, text in files.items():
        if text is not None:
            (venv.site / path).parent.mkdir(parents=True, exist_ok=True)
            (venv.site / path).write_text(text)
    record = "".join(f"{path},sha256=x,{(venv.site / path).stat().st_size}\n" for path in files)
    return venv.add(name, version, *requires, RECORD=record)


def gather(venv, *folders):
    """Returns the facts of the installed files, without the machine's. A Venv has a cache, so a stale entry shows."""
    python = getattr(venv, "python", venv)
    cache = Cache(venv.folder.parent / "cache" if python is not venv else None)
    interpreter = describe_interpreter(str(python), time.monotonic() + 120)
    facts = asdict(read_installation(str(python), interpreter, [str(folder) for folder in folders], cache))
    del facts["module_owners"]
    return Environment(**facts, packages_complete=True, toolchain=toolchain(interpreter), variables=dict(os.environ))


def findings(environment, others=(), **facts):
    """Returns the findings about the installed files, for a job with these facts."""
    return installed_file_findings(environment, Job.stated_by(SET_OPTION, facts), others)


def summary(environment, **facts):
    """Returns the same findings as {id: severity}."""
    return {finding.id: finding.severity for finding in findings(environment, **facts)}


def pasted(pins, **facts):
    """Returns an environment that has only these versions, given as `torch==2.6.0 peft==0.15.0`."""
    return Environment(packages=dict(pin.split("==") for pin in pins.split()), **facts)
