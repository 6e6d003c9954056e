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

# Classes that are cheap and harmless to construct. An instance shows the members that it gets at run time.
_SAFE_TO_CONSTRUCT = ("Accelerator", "Arguments", "Config", "State")
_LOADER_VALUES = {"attn_implementation": "eager", "dtype": "float32"}


@cache
def _import_or_error(module: str) -> Any:
    """Returns the module, or the error. A failed import is slow, and would be repeated for each name."""
    try:
        return importlib.import_module(module)
    except (Exception, SystemExit) as error:
        return error


def _import(module: str) -> Any:
    if isinstance(found := _import_or_error(module), BaseException):
        raise RuntimeError(f"{type(found).__name__}: {found}")
    return found


def _resolve(path: str) -> Any:
    parts = path.split(".")
    found = _import(parts[0])
    for index, part in enumerate(parts[1:], 2):
        is_submodule = hasattr(found, "__path__") and not lacks_module(".".join(parts[:index])) and index < len(parts)
        found = _import(".".join(parts[:index])) if is_submodule else getattr(found, part)
    if type(found).__name__ == "DummyObject":
        raise RuntimeError("it is a placeholder, because an optional package is missing")
    return found


def lacks_module(path: str) -> bool:
    found = _import_or_error(path)
    if isinstance(found, ModuleNotFoundError) and f"{path}.".startswith(f"{found.name}."):
        return True
    _import(path)
    return False


def lacks_name(path: str) -> bool:
    module, _, name = path.rpartition(".")
    try:
        getattr(_import(module), name)
    except (AttributeError, ImportError):
        return lacks_module(path)
    return False


@cache
def _instance(cls: Any) -> Any:
    try:
        return cls() if cls.__name__.endswith(_SAFE_TO_CONSTRUCT) else None
    except Exception:
        return None


def lacks_member(path: str) -> bool:
    owner, _, name = path.rpartition(".")
    cls = _resolve(owner)
    if hasattr(cls, name) or name in getattr(cls, "__dataclass_fields__", ()):
        return False
    return _instance(cls) is None or not hasattr(_instance(cls), name)


def lacks_keyword(path: str, keyword: str) -> bool:
    callee = _resolve(path)
    parameters = inspect.signature(callee).parameters
    named = [
        name
        for name, parameter in parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]
    if keyword in named or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return False
    # A decorator may take more than the signature shows. If none does, the call fails before its body runs.
    try:
        callee(*[None for name in parameters if name == "self"], **{keyword: None})
    except TypeError as error:
        if f"unexpected keyword argument '{keyword}'" in str(error):
            return True
        raise
    return inspect.isgeneratorfunction(inspect.unwrap(callee))  # its decorators defer the call


def loader_refuses(_: str, keyword: str) -> bool:
    transformers = _import("transformers")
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
