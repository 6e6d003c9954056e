"""How torch was built, read from its files."""

import ast
import os
import re
from pathlib import Path

from envdoctor.installed.interpreter.find import Interpreter
from envdoctor.installed.packages import checkout_of
from envdoctor.model.environment import Origin, TorchBuild

_TARGET = rb"(?:sm|compute)_\d{2,3}[af]?"
_ARCHITECTURES = re.compile(rb"\0(%s(?: %s)*)(?=\0)" % (_TARGET, _TARGET))


def inspect_torch(interpreter: Interpreter, origin: Origin | None) -> tuple[str | None, TorchBuild | None]:
    """torch's own version, which has the local tag that its metadata may lack, and its build."""
    for package in torch_folders(interpreter, origin):
        try:
            values = _constants(package / "version.py")
        except (OSError, SyntaxError, ValueError):
            continue
        return values.get("__version__"), _build(package, values, interpreter.markers)
    return None, None


def torch_folders(interpreter: Interpreter, origin: Origin | None) -> list[Path]:
    folders = filter(None, [*interpreter.path, checkout_of(origin)])
    return [Path(folder, "torch") for folder in folders if os.path.isfile(f"{folder}/torch/version.py")]  # noqa: PTH113


def _constants(path: Path) -> dict[str, str]:
    return {
        ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target): node.value.value
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.Assign | ast.AnnAssign)
        if isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
    }


def _build(package: Path, values: dict[str, str], markers: dict[str, str]) -> TorchBuild:
    if values.get("hip"):
        return TorchBuild("rocm", ".".join((values.get("rocm") or values["hip"]).split(".")[:2]))
    if values.get("cuda"):
        return TorchBuild("cuda", values["cuda"], _architectures(package / "lib" / "libtorch_python.so"))
    if values.get("xpu") or "+xpu" in values.get("__version__", ""):
        return TorchBuild("xpu")
    apple_silicon = (markers["sys_platform"], markers["platform_machine"]) == ("darwin", "arm64")
    return TorchBuild("mps" if apple_silicon else "cpu")


def _architectures(library: Path) -> tuple[str, ...] | None:
    """What torch.cuda.get_arch_list() would say: one string among the library's constants."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with library.open("rb") as file:
            section = ELFFile(file).get_section_by_name(".rodata")
            # A damaged header may claim any size.
            whole = section is not None and section.data_size < library.stat().st_size and not section.compressed
            lists = _ARCHITECTURES.findall(b"\0" + section.data()) if section and whole else []
    except (OSError, ELFError, ValueError, OverflowError):
        return None
    return tuple(max(lists, key=len).decode().split()) if lists else None
