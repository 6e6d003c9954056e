"""Tries the record's claims in the interpreter that has the library: `python witness.py CLAIMS RESULTS`.

It adds a line to RESULTS for each claim: the claim, a tab, and `true`, `false` or why it could not be tried.
"""

import importlib
import inspect
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path
from typing import Any

# Objects that are cheap and harmless to make, which shows the members that they get as they run.
_MADE = ("Accelerator", "Arguments", "Config", "State")
_LOADER_VALUES = {"attn_implementation": "eager", "dtype": "float32"}


@cache
def _imported(module: str) -> Any:
    """The module, or the error. A failed import is slow, and would be repeated for each name."""
    try:
        return importlib.import_module(module)
    except (Exception, SystemExit) as error:
        return error


def _module(module: str) -> Any:
    if isinstance(found := _imported(module), BaseException):
        raise RuntimeError(f"{type(found).__name__}: {found}")
    return found


def _object(path: str) -> Any:
    parts = path.split(".")
    found = _module(parts[0])
    for index, part in enumerate(parts[1:], 2):
        is_submodule = hasattr(found, "__path__") and not lacks_module(".".join(parts[:index])) and index < len(parts)
        found = _module(".".join(parts[:index])) if is_submodule else getattr(found, part)
    if type(found).__name__ == "DummyObject":
        raise RuntimeError("it is a placeholder, for want of an optional package")
    return found


def lacks_module(path: str) -> bool:
    found = _imported(path)
    if isinstance(found, ModuleNotFoundError) and f"{path}.".startswith(f"{found.name}."):
        return True
    _module(path)
    return False


def lacks_name(path: str) -> bool:
    module, _, name = path.rpartition(".")
    try:
        getattr(_module(module), name)
    except (AttributeError, ImportError):
        return lacks_module(path)
    return False


@cache
def _instance(kind: Any) -> Any:
    try:
        return kind() if kind.__name__.endswith(_MADE) else None
    except Exception:
        return None


def lacks_member(path: str) -> bool:
    owner, _, name = path.rpartition(".")
    kind = _object(owner)
    if hasattr(kind, name) or name in getattr(kind, "__dataclass_fields__", ()):
        return False
    return _instance(kind) is None or not hasattr(_instance(kind), name)


def lacks_keyword(path: str, keyword: str) -> bool:
    callee = _object(path)
    parameters = inspect.signature(callee).parameters
    named = [name for name, each in parameters.items() if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    if keyword in named or any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return False
    # A decorator may take more than the signature shows. If none does, the call fails before its body runs.
    try:
        callee(*[None for name in parameters if name == "self"], **{keyword: None})
    except TypeError as error:
        if f"unexpected keyword argument '{keyword}'" in str(error):
            return True
        raise
    return inspect.isgeneratorfunction(inspect.unwrap(callee))  # its decorators put the call off


def loader_refuses(_: str, keyword: str) -> bool:
    transformers = _module("transformers")
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=8)
    with tempfile.TemporaryDirectory() as folder:
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
        for loader in (transformers.AutoModelForCausalLM, transformers.GPT2LMHeadModel):
            try:
                loader.from_pretrained(folder, **{keyword: _LOADER_VALUES.get(keyword, False)})
            except TypeError as error:
                if f"unexpected keyword argument '{keyword}'" not in str(error):
                    raise
            else:
                return False
    return True


_TESTS: dict[str, Any] = {
    "module": lacks_module,
    "name": lacks_name,
    "member": lacks_member,
    "keyword": lacks_keyword,
    "loader": loader_refuses,
}


def main(claims: str, results: str) -> None:
    warnings.simplefilter("ignore")
    with Path(results).open("a", buffering=1) as file:
        for claim in Path(claims).read_text().splitlines():
            kind, *subject = claim.split()
            try:
                outcome = "true" if _TESTS[kind](*subject) else "false"
            except Exception as error:
                outcome = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            file.write(f"{claim}\t{outcome}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
