"""Runs a script in a measured environment at half the cost: `python quick_start.py CACHE SCRIPT`.

Most of a run is compiling freshly installed source, and most files do not change between releases. So bytecode is
kept by the source's content.
"""

import _imp
import gc
import hashlib
import marshal
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any


def keep_bytecode(cache: Path) -> None:
    def source_to_code(_loader: object, source: bytes, path: str, **_: object) -> Any:
        kept = cache / f"{hashlib.sha256(source).hexdigest()}.{sys.implementation.cache_tag}"
        if not kept.exists():
            partial = cache / str(os.getpid())
            partial.write_bytes(marshal.dumps(compile(source, path, "exec", dont_inherit=True)))
            partial.replace(kept)
        code = marshal.loads(kept.read_bytes())
        _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
        return code

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[assignment]


if __name__ == "__main__":
    gc.disable()
    keep_bytecode(Path(sys.argv[1]))
    sys.argv = sys.argv[2:]
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.stdout.flush()
    os._exit(0)  # unloading torch takes a second
