"""Writes docs/example.svg, the real output for a stack that cannot train: python -m tools.picture"""

import io
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

ROOT = Path(__file__).resolve().parent.parent
PICTURE = ROOT / "docs" / "example.svg"
_STACK = ("transformers==4.42.4", "peft==0.11.1", "accelerate==0.31.0", "setuptools==80.9.0", "pip")
_LINK = Path("/tmp/env")  # the report names the interpreter, and never resolves a link
_ARGUMENTS = ("--python", str(_LINK), "--job", "train.py")
_SCRIPT = """
import os

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

model = AutoModelForCausalLM.from_pretrained(os.environ["MODEL"], torch_dtype=torch.float16)
Trainer(get_peft_model(model, LoraConfig()), TrainingArguments("out", fp16=True)).train()
"""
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
    python = subprocess.check_output([sys.executable, ROOT / "tests" / "support" / "stacks.py", *_STACK], text=True)
    with TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(_SCRIPT)
        _LINK.symlink_to(Path(python.strip()).parent.parent)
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
    done = subprocess.run(command, cwd=folder, env=os.environ | screen, stdout=subprocess.PIPE, text=True)
    if "fp16-adapter-gradients" not in done.stdout:
        sys.exit(f"The stack did not fail as expected:\n{done.stdout}")
    return done.stdout


if __name__ == "__main__":
    main()
