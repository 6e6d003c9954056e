"""Stands in for `mkdir` beside a shadow tree. The real one enters each folder that it makes, and would not find it."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path


def _main(words: "list[str]") -> None:
    options = {word for word in words if word.startswith("-")}
    if not options or not options <= {"-p", "--parents", "-v", "-pv", "-vp", "--"}:
        os.execv(shutil.which("mkdir", path=os.defpath) or "/bin/mkdir", ["mkdir", *words])
    for path in (Path(word) for word in words if word not in options):
        for folder in (*reversed(path.parents), path):
            try:
                with suppress(FileExistsError):
                    folder.mkdir()
            except OSError as error:
                sys.exit(f"mkdir: cannot create directory '{folder}': {error.strerror}")


if __name__ == "__main__":
    _main(sys.argv[1:])
