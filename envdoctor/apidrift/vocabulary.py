"""The names that the installed accelerate and transformers accept, read from their source without importing them."""

import ast
import re
from pathlib import Path

from envdoctor.installed.interpreter.find import describe_interpreter
from envdoctor.model.job import Model
from envdoctor.model.settings import RawConfigs, Vocabulary
from envdoctor.runtime.files import decode

# Older spellings, which accelerate rewrites before it rejects unknown keys.
_CONVERTED_KEYS = ("fp16", "dynamo_backend")
_TOKENIZER_CLASS = re.compile(r"^(?:class )?(\w+Tokenizer\w*)(?:[(:]| = )", re.MULTILINE)


def read_vocabulary(executable: str | None, configs: RawConfigs, model: Model | None, deadline: float) -> Vocabulary:
    """Returns the names that an interpreter's libraries accept. It reads only those that this job can get wrong."""
    if executable is None or not (configs.accelerate or model):
        return Vocabulary()
    folders = [Path(folder) for folder in describe_interpreter(executable, deadline).path if folder]
    transformers = _find_package("transformers", folders) if model else None
    launcher = _find_package("accelerate", folders) if configs.accelerate else None
    return Vocabulary(
        _accelerate_keys(launcher) if launcher else frozenset(),
        model_types(transformers) if transformers else frozenset(),
        _tokenizer_classes(transformers) if transformers and model and model.tokenizer_class else frozenset(),
    )


def _find_package(name: str, folders: list[Path]) -> Path | None:
    return next((folder / name for folder in folders if _read_source(folder / name / "__init__.py")), None)


def _read_source(path: Path) -> str:
    try:
        return decode(path.read_bytes()) or ""
    except OSError:
        return ""


def _parse_file(path: Path) -> list[ast.stmt]:
    try:
        return ast.parse(_read_source(path)).body
    except (SyntaxError, ValueError):
        return []


def _accelerate_keys(package: Path) -> frozenset[str]:
    """Returns the keys that a config of `accelerate launch` may have."""
    statements = _parse_file(package / "commands" / "config" / "config_args.py")
    classes = {statement.name: statement.body for statement in statements if isinstance(statement, ast.ClassDef)}
    if not classes.keys() >= {"BaseConfig", "ClusterConfig"}:
        return frozenset()
    fields = [
        line.target for line in classes["BaseConfig"] + classes["ClusterConfig"] if isinstance(line, ast.AnnAssign)
    ]
    return frozenset([*(field.id for field in fields if isinstance(field, ast.Name)), *_CONVERTED_KEYS])


def model_types(package: Path) -> frozenset[str]:
    """Returns the model types: the strings of each statement that builds CONFIG_MAPPING_NAMES, in two files in 5.x."""
    names: set[str] = set()
    for file in ("configuration_auto.py", "auto_mappings.py"):
        for statement in _parse_file(package / "models" / "auto" / file):
            nodes = list(ast.walk(statement)) if isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr) else []
            if any(isinstance(node, ast.Name) and node.id == "CONFIG_MAPPING_NAMES" for node in nodes):
                names |= {
                    node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)
                }
    return frozenset(names if "bert" in names else ())  # without it, the layout has changed and nothing is known


def _tokenizer_classes(package: Path) -> frozenset[str]:
    # There are some two hundred files, and parsing them all would take seconds.
    files = [*package.glob("tokenization_*.py"), *package.glob("models/**/tokenization_*.py")]
    # A few, such as MT5Tokenizer, are aliases that only the table of AutoTokenizer spells out.
    aliases = re.findall(
        r'"(\w+Tokenizer(?:Fast)?)"', _read_source(package / "models" / "auto" / "tokenization_auto.py")
    )
    return frozenset([*aliases, *(name for file in files for name in _TOKENIZER_CLASS.findall(_read_source(file)))])
