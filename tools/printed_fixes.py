"""Runs the commands that envdoctor prints on a real CUDA torch, with pip and with uv, and imports torch afterwards.

It needs Linux on x86-64, PyPI and about 20 GB of disk, and no GPU. Commands for PyTorch's own index are not tried.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

# Not the newest of any, so that a command which upgrades one is caught.
_STACK = ("torch==2.9.1", "torchvision==0.24.1", "numpy==2.2.6", "fsspec==2024.6.1", "pip")
_WATCHED = ("torch", "torchvision", "numpy", "fsspec")
_IMPORT = f"""
import importlib.metadata, json, torch, torchvision
torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5).numpy()
print(json.dumps({{name: importlib.metadata.version(name) for name in {_WATCHED}}}))
"""
_CUDNN_LOG = "RuntimeError: cuDNN version incompatibility: PyTorch was compiled against (9, 10, 2)"
_OLD_DRIVER_LOG = "RuntimeError: The NVIDIA driver on your system is too old (found version 12040)."


class FixCase(NamedTuple):
    """A way to damage the environment, and the input that makes envdoctor print a fix."""

    prepare: Callable[[Path], object]  # is given the environment's folder
    log: str | None = None  # without one, the environment is checked
    paste: str | None = None  # what envdoctor is given in place of the environment
    moves: tuple[str, ...] = ()  # the packages that the fix is meant to change


def _uv(verb: str, folder: Path, *arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "uv", "pip", verb, "-q", "--python", folder, *arguments], check=True)


def _delete(pattern: str) -> Callable[[Path], None]:
    return lambda folder: next(folder.glob(f"lib/*/site-packages/{pattern}")).unlink()


def _to_cuda_13(folder: Path) -> None:
    """Upgrades torch, which leaves the CUDA 12 wheels on record, with some of their files overwritten."""
    _uv("install", folder, "torch==2.11.0", "torchvision==0.26.0")


CASES = {
    "healthy-with-cudnn-log": FixCase(lambda _: None, _CUDNN_LOG),
    "healthy-with-short-paste": FixCase(lambda _: None, _CUDNN_LOG, paste="Python version: 3.11\n"),
    "torch-file-lost": FixCase(_delete("torch/lib/libtorch_cuda.so")),
    "cudnn-file-lost": FixCase(_delete("nvidia/cudnn/lib/libcudnn.so.9")),
    "nccl-uninstalled": FixCase(lambda folder: _uv("uninstall", folder, "nvidia-nccl-cu12")),
    "other-torchvision": FixCase(lambda folder: _uv("install", folder, "--no-deps", "torchvision==0.26.0")),
    "newer-torch-needed": FixCase(
        lambda _: None, "RuntimeError: torch.compile is not supported on Python 3.14+", moves=("torch", "torchvision")
    ),
    "back-from-cuda-13": FixCase(_to_cuda_13, _OLD_DRIVER_LOG, moves=("torch", "torchvision")),
}


def printed_commands(envdoctor: str, case: FixCase, folder: Path) -> list[str]:
    """Returns the commands of the first fix that installs something."""
    arguments = ["explain", "-"] if case.log else ["check", "--no-probes"]
    if case.paste:
        (folder / "paste.txt").write_text(case.paste)
    arguments += ["--from", str(folder / "paste.txt")] if case.paste else ["--python", str(folder)]
    done = subprocess.run([envdoctor, *arguments, "--no-cache"], input=case.log or "", capture_output=True, text=True)
    for fix in re.split(r"\n  (?:Fix|Or) ", done.stdout)[1:]:
        if lines := re.findall(r"(?m)^ {11}((?:uv|\S*python -m) pip .*)$", fix):
            return [str(line) for line in lines]
    return []


def run_commands(case: FixCase, lines: list[str], folder: Path) -> str | None:
    """Runs the commands and imports torch. Returns what went wrong, or None."""
    path = os.pathsep.join([str(folder / "bin"), os.environ["PATH"]])
    for line in lines:
        done = subprocess.run(["sh", "-c", line], env={**os.environ, "PATH": path}, capture_output=True, text=True)
        if done.returncode:
            return f"the command failed: {done.stderr.strip()[-300:]}"
    done = subprocess.run([folder / "bin" / "python", "-c", _IMPORT], capture_output=True, text=True)
    if done.returncode:
        return f"broken: {done.stderr.strip().splitlines()[-1][-200:]}"
    versions = json.loads(done.stdout)
    moved = [f"{name}=={version}" for name, version in versions.items() if name not in case.moves]
    moved = [pin for pin in moved if pin not in _STACK]
    return f"imports, but moved {', '.join(moved)}" if moved else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the environment and the installers' cache")
    parser.add_argument("--envdoctor", default=str(Path(sys.executable).with_name("envdoctor")))
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--installer", action="append", choices=("pip", "uv"))
    options = parser.parse_args()
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # for uv
    folder, cache = options.folder.absolute() / "environment", options.folder.absolute() / "cache"
    # Each forced reinstall adds another copy of NVIDIA's wheels to a cache, so none outlives its case.
    os.environ.update(UV_CACHE_DIR=str(cache), PIP_NO_CACHE_DIR="1")
    failed = False
    for installer in options.installer or ("uv", "pip"):
        for name in options.case or CASES:
            case = CASES[name]
            if case.paste and installer == "uv":  # a paste gets pip's commands
                continue
            subprocess.run([sys.executable, "-m", "uv", "venv", "-q", "--python", sys.executable, folder], check=True)
            try:
                _uv("install", folder, *(pin for pin in _STACK if pin != "pip" or installer == "pip"))
                case.prepare(folder)
                shutil.rmtree(cache)
                lines = printed_commands(options.envdoctor, case, folder)
                problem = run_commands(case, lines, folder) if lines else "no command was printed"
            finally:
                shutil.rmtree(folder)
                shutil.rmtree(cache, ignore_errors=True)
            print(f"{name} with {installer}: {problem or 'ok'}", *lines, sep="\n    ", flush=True)
            failed |= problem is not None
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
