"""The ids of the findings about installed files. checks.py declares them without importing the code that gives them."""

from envdoctor.model.ids import (
    BITSANDBYTES_LIBRARY_MISSING,
    BUILT_FOR_ANOTHER_PYTHON,
    BUILT_FOR_ANOTHER_TORCH,
    BUILT_FOR_NUMPY_1,
)
from envdoctor.model.installs import DamageKind

FILES_MISSING = "files-missing"
DAMAGE_IDS: dict[DamageKind, str] = {
    "missing-files": FILES_MISSING,
    "other-python": BUILT_FOR_ANOTHER_PYTHON,
    "two-records": "installed-twice",
    "overwritten": "files-overwritten",
    "local-file": "local-file-shadows-library",
    "hidden-copy": "copy-hides-library",
    "pip-and-conda": "installed-by-pip-and-conda",
}
BINARY_IDS = (
    BITSANDBYTES_LIBRARY_MISSING,
    BUILT_FOR_ANOTHER_TORCH,
    BUILT_FOR_NUMPY_1,
    "compiler-missing",
    "cuda-library-mismatch",
    "cuda-library-missing",
    "cuda-library-shadowed",
    "nvcc-mismatch",
    "nvcc-missing",
    "system-library-too-old",
    "two-cuda-generations",
)
