"""The table of where a job enters the libraries, and of their names. rules/data/api-layout.toml explains its keys."""

import sys
from functools import cache

import msgspec
from packaging.utils import canonicalize_name

from envdoctor.libraries.table import LIBRARIES
from envdoctor.runtime.shipped import shipped_table

# The modules of the standard library, with those that only some of the Pythons which envdoctor inspects have.
STANDARD_LIBRARY = sys.stdlib_module_names | {"annotationlib", "cgi", "compression", "distutils", "imp", "tomllib"}
LOADER = "transformers.PreTrainedModel.from_pretrained"
# A release that does not take one of these hands it on to the model, which raises. Others may be quietly dropped.
FATAL_TO_A_LOADER = (
    "attn_implementation", "dtype", "load_in_4bit", "load_in_8bit", "resume_download", "use_auth_token",
    "use_flash_attention_2",
)  # fmt: skip


class EntryPoint(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Modules and functions of one library that a job runs if its facts match `job`."""

    nodes: tuple[str, ...]
    job: dict[str, tuple[str, ...]] = {}
    usual: bool = False
    trainer: bool = False


class Layout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What reading the libraries' source cannot tell."""

    followed: frozenset[str]
    usual: frozenset[str]
    tested: frozenset[str]
    distributions: dict[str, str]
    only_in: dict[str, str]
    instances: dict[str, str]
    flags: dict[str, tuple[str, ...]]
    renamed: dict[str, str]
    own_settings: dict[str, tuple[str, ...]]
    unlisted: frozenset[str]
    entry: tuple[EntryPoint, ...]

    def distribution_of(self, module: str) -> str:
        return self.distributions.get(module) or canonicalize_name(module)

    def module_of(self, distribution: str) -> str:
        name = canonicalize_name(distribution)
        return next(
            (module for module, provider in self.distributions.items() if provider == name), name.replace("-", "_")
        )


@cache
def layout() -> Layout:
    """The shipped table, with the module of each library whose distribution has another name."""
    table = shipped_table("api-layout", Layout)
    renamed = {library.module: library.name for library in LIBRARIES if library.imported_as}
    return msgspec.structs.replace(table, distributions=table.distributions | renamed)
