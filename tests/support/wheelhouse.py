"""A folder of small real wheels, an environment installed from it, and rules about them."""

import hashlib
import json
import subprocess
import sys
import zipfile

from envdoctor.fix.flow import repairing
from envdoctor.pipeline.request import Request
from tests.support.cli import Venv

RULE = """\
schema = 1
title = "{name} applies"
severity = "{severity}"
basis = "reported"
explanation = "For a test."
sources = ["https://example.org/{name}"]
[when]
packages = {{ {when} }}
{fixes}
[[example]]
fires = true
packages = {{ {fires} }}
[[example]]
fires = false
packages = {{ }}
"""


def write_wheel(folder, name, version, *requires, files=None):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    contents = {
        **({f"{module}/__init__.py": f"VERSION = {version!r}\n"} if files is None else files),
        f"{info}/METADATA": "\n".join(lines + [f"Requires-Dist: {each}" for each in requires]) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name}-{version.partition('+')[0]} = {module}:main\n",
    }
    contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*contents, f"{info}/RECORD"])
    folder.mkdir(exist_ok=True, parents=True)
    path = folder / f"{module}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in contents.items():
            wheel.writestr(member, text)
    return path


def fingerprint(folder):
    """Every file and folder, less the bytecode of an ordinary import."""
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts and path.name != ".lock")
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, hashlib.sha256(path.read_bytes()).hexdigest())
        if path.is_file() and not path.is_symlink()
        else None
        for path in paths
    }


class Shop:
    def __init__(self, folder, monkeypatch):
        self.folder, self.wheels, self.rules = folder, folder / "wheel house", folder / "rules"
        self.venv = Venv(folder / "my env").add_torch("2.6.0+cpu")
        self.wheels.mkdir()
        self.rules.mkdir()
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        monkeypatch.setenv("TMPDIR", str(self.temporary))  # a test that kills fix leaves its folder
        monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", self.wheels.as_uri())
        monkeypatch.setenv("UV_CACHE_DIR", str(folder / "uv cache"))
        monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))

    def offer(self, *releases, **options):
        """Each is `name version requirement...`."""
        return [write_wheel(self.wheels, *each.split(), **options) for each in releases]

    def install(self, *releases, **options):
        """From a folder that fix is not told of, as when an index has dropped a release."""
        for each in releases:
            write_wheel(self.folder / "old", *each.split(), **options)
        pins = ["==".join(each.split()[:2]) for each in releases]
        command = [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-deps", "--no-index", "-f", "old"]
        subprocess.run([*command, "--python", self.venv.python, *pins], check=True, cwd=self.folder)

    def rule(self, name, when, *fixes, severity="error"):
        """`when` gives the very versions that are bad. A fix is a requirement, or the TOML of one."""
        texts = [fix if " = " in fix else f"install = [{json.dumps(fix)}]" for fix in fixes]
        text = RULE.format(
            name=name,
            severity=severity,
            when=", ".join(f'{package} = "=={version}"' for package, version in when.items()),
            fires=", ".join(f'{package} = "{version}"' for package, version in when.items()),
            fixes="".join(f'[[fix]]\nsummary = "Way {number}"\n{text}\n' for number, text in enumerate(texts)),
        )
        (self.rules / f"{name}.toml").write_text(text)

    @property
    def arguments(self):
        return ["fix", "--python", self.venv.python, "--no-probes", "--rules", self.rules]

    def repairing(self, *keep, verify=False, apply=False):
        request = Request(python=str(self.venv.python), no_probes=True, rule_folders=(str(self.rules),), timeout=300)
        return repairing(request, list(keep), verify=verify, apply=apply)

    def plan(self, *keep, verify=False):
        with self.repairing(*keep, verify=verify) as repairer:
            return repairer.plan(lambda _: None).plan

    def says(self, code, python=None):
        done = subprocess.run([python or self.venv.python, "-I", "-c", code], capture_output=True, text=True)
        return (done.stdout or done.stderr).strip().splitlines()[-1]
