"""Writes docs/example.svg, the real output for a job that would die late: python -m tools.picture"""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

ROOT = Path(__file__).resolve().parent.parent
PICTURE = ROOT / "docs" / "example.svg"
_LINK = Path("/tmp/env")  # the report names the interpreter, and never resolves a link
_ARGUMENTS = ("dry-run", "--", "python", "train.py", "--best-by", "accuracy")
# It has a background of its own, for light and dark pages, and unlike Rich's template it fetches no font.
_TEMPLATE = """<svg viewBox="0 0 {width} {height}" width="760" xml:space="preserve" xmlns="http://www.w3.org/2000/svg">
<style>text {{ font: {char_height}px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace }}
{styles}</style>
<defs>{lines}</defs>{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{matrix}</g>
</svg>
"""
_THEME = TerminalTheme((13, 17, 23), (230, 237, 243), [(0, 0, 0), (255, 110, 100), *[(230, 237, 243)] * 6])


def main() -> None:
    with TemporaryDirectory() as folder:
        shutil.copy(ROOT / "examples" / "train.py", folder)
        _LINK.symlink_to(sys.prefix)
        try:
            output = _output(folder)
        finally:
            _LINK.unlink()
    console = Console(file=io.StringIO(), width=80, record=True)
    console.print(Text(f"$ envdoctor {' '.join(_ARGUMENTS)}", "bold"), Text.from_ansi(output.rstrip()), sep="\n")
    PICTURE.write_text(console.export_svg(title="", theme=_THEME, code_format=_TEMPLATE, unique_id="t"), "utf-8")


def _output(folder: str) -> str:
    screen = {"FORCE_COLOR": "1", "TERM": "xterm-256color", "COLUMNS": "80", "XDG_CACHE_HOME": folder}
    command = [sys.executable, "-m", "envdoctor", *_ARGUMENTS]
    variables = os.environ | screen | {"PATH": f"{_LINK}/bin{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True)
    if "step 500" not in done.stdout:
        sys.exit(f"The job did not fail as expected:\n{done.stdout}")
    return done.stdout


if __name__ == "__main__":
    main()
