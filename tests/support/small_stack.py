"""A real environment whose torch only counts how often it is imported, so that the `imports` probe is quick."""

import subprocess

import envdoctor
from tests.support.cli import COMMAND, only, processes_with, wait_until

TORCH = """\
import os, time
import torch.ops, helper
print(os.getpid(), file=open({log!r}, "a"), flush=True)
while os.path.exists({log!r} + ".hold"):
    time.sleep(0.02)
if os.path.exists({log!r} + ".fail"):
    raise RuntimeError(open({log!r} + ".fail").read())
"""


class SmallStack:
    """The environment, its folders, and ways to probe it.

    Importing its torch waits while `imports.hold` exists, and raises the text of `imports.fail` if that exists.
    """

    def __init__(self, venv, folder):
        self.venv, self.folder, self.log = venv, folder, folder / "imports"
        self.torch, self.checkout = venv.site / "torch", folder / "checkout"
        self.scratch, self.cache = folder / "scratch", folder / "cache"
        self.scratch.mkdir()
        venv.add_torch("2.5.1+cpu")
        (self.torch / "__init__.py").write_text(TORCH.format(log=str(self.log)))
        (self.torch / "ops.py").write_text("SIZE = 1\n")
        (self.torch / "table.json").write_text("[1]")
        self.checkout.mkdir()
        (self.checkout / "helper.py").write_text("SIZE = 1\n")
        (venv.site / "editable.pth").write_text(f"{self.checkout}\n")
        self.arguments = ["--python", str(venv.python), *only("imports")]

    @property
    def runs(self):
        """How many times torch has been imported."""
        return len(self.log.read_text().split()) if self.log.exists() else 0

    def on_import(self, code):
        """Makes torch run this code as it is imported."""
        with (self.torch / "__init__.py").open("a") as file:
            file.write(code)

    def make_cuda_build(self):
        (self.torch / "version.py").write_text("__version__ = '2.5.1+cu121'\ncuda = '12.1'\n")

    def assert_nothing_is_left(self):
        wait_until(lambda: not processes_with(self.scratch), seconds=30)
        assert list(self.scratch.iterdir()) == []

    def check(self, **options):
        """Returns the result of the `imports` probe, run through the Python API."""
        (probe,) = envdoctor.check(python=self.venv.python, probe="imports", **options).probes
        return probe

    def start(self, *more):
        """Starts the command in the background."""
        return subprocess.Popen([*COMMAND, *self.arguments, *more], stdout=subprocess.PIPE, text=True)
