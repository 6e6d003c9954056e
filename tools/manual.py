"""Reruns the manual's examples and rewrites the output that it shows: python -m tools.manual

An example is a `$ COMMAND` line in a `console` block, and the lines below it are its output. `$ cat FILE` is not run:
it shows an input file, which every example on every page can then use.

A *static* example reads only those files, so it prints the same on any machine. Any other is *live*: it inspects a
real training stack, which is built on first use and needs a package index. Two things are masked in the output: the
example's temporary folder becomes /home/me, and this machine's name becomes node01.
"""

import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import platformdirs

ROOT = Path(__file__).resolve().parent.parent
_STACK = ("transformers==4.42.4", "peft==0.11.1", "accelerate==0.31.0", "setuptools==80.9.0", "pip")
_CONSOLE_BLOCK = re.compile(r"^```console\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_ENTRY = re.compile(r"^\$ (?P<command>(?:.*\\\n)*.*)\n(?P<output>(?:(?!\$ ).*\n)*)", re.MULTILINE)
_STATIC = re.compile(r"envdoctor (diff|rules) | --from ")
_SCHEDULER_VARIABLES = ("SLURM", "PBS_", "KUBERNETES_")
# envdoctor prefers its own interpreter if that has torch, as a checkout's does. Hiding torch selects the active one.
_MAIN = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('envdoctor', run_name='__main__')"
_COULD_NOT_RUN = (2, 126, 127)


class Example(NamedTuple):
    """A command on a page, and the output that the page shows for it."""

    page: Path
    command: str
    output: str
    span: tuple[int, int]  # of the output, in the page's text

    @property
    def shown_file(self) -> str | None:
        """The name of the input file, if this entry only shows one."""
        match = re.fullmatch(r"cat (\S+)", self.command)
        return match[1] if match else None

    @property
    def is_static(self) -> bool:
        return bool(_STATIC.search(self.command))


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_examples(page: Path) -> list[Example]:
    """Returns every entry of the page's console blocks, including those that show a file."""
    text = page.read_text(encoding="utf-8")
    return [
        Example(page, entry["command"], entry["output"], entry.span("output"))
        for block in _CONSOLE_BLOCK.finditer(text)
        for entry in _ENTRY.finditer(text, *block.span(1))
    ]


def input_files(examples: Iterable[Example]) -> dict[str, str]:
    """Returns the text of each file that the examples show, by name."""
    files: dict[str, str] = {}
    for example in examples:
        name = example.shown_file
        if name and files.setdefault(name, example.output) != example.output:
            raise ValueError(f"{example.page.name} shows {name}, which the manual already shows with other contents")
    return files


def run_example(example: Example, files: dict[str, str]) -> str:
    """Runs the command in a new folder that holds the files, and returns both of its streams, masked."""
    with TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        variables = {name: value for name, value in os.environ.items() if not name.startswith(_SCHEDULER_VARIABLES)}
        variables["NO_COLOR"] = "1"
        if not example.is_static:
            variables |= _activate_stack(folder)
        script = f'envdoctor() {{ {shlex.join([sys.executable, "-c", _MAIN])} "$@"; }}\n{example.command}'
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", script],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
    if done.returncode in _COULD_NOT_RUN or not done.stdout:
        raise ValueError(f"{example.page.name}: `{example.command}` exited with {done.returncode}:\n{done.stdout}")
    output = done.stdout.replace(str(folder), "/home/me")
    if example.is_static:
        return output
    return re.sub(rf"(?<= ){re.escape(platform.node())}(?=:|$)", "node01", output, flags=re.MULTILINE)


def _activate_stack(folder: Path) -> dict[str, str]:
    """Links the training stack into the folder as `venv`, and returns the variables that activate it."""
    python = subprocess.check_output([sys.executable, "-m", "tests.support.stacks", *_STACK], cwd=ROOT, text=True)
    environment = folder / "venv"
    environment.symlink_to(Path(python.strip()).parent.parent)
    return {
        "VIRTUAL_ENV": str(environment),
        "PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "HF_HOME": str(folder / "huggingface"),
        # envdoctor's cache starts empty, so that the probes really run. uv keeps its downloads.
        "XDG_CACHE_HOME": str(folder / "cache"),
        "UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR", str(platformdirs.user_cache_path("uv"))),
    }


def update_page(page: Path, files: dict[str, str]) -> bool:
    """Replaces the output of each example on the page with a fresh one, and returns whether the page changed."""
    text = before = page.read_text(encoding="utf-8")
    for example in reversed(read_examples(page)):  # from the end, so that the earlier spans stay valid
        if not example.shown_file:
            start, end = example.span
            text = text[:start] + run_example(example, files) + text[end:]
    if text != before:
        page.write_text(text, encoding="utf-8")
    return text != before


def main() -> None:
    """Updates the pages that are named on the command line, or else all of them."""
    try:
        files = input_files(example for page in pages() for example in read_examples(page))
        for page in [Path(name) for name in sys.argv[1:]] or pages():
            if update_page(page, files):
                print(f"Updated {page.name}")
    except (OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
