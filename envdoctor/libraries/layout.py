"""rules/data/api-layout.toml, which explains its own keys."""

import sys
from functools import cache

import msgspec
from packaging.utils import canonicalize_name

from envdoctor.runtime.shipped import shipped_table

# With those that only some of the Pythons which envdoctor inspects have.
STANDARD_LIBRARY = sys.stdlib_module_names | {"annotationlib", "cgi", "compression", "distutils", "imp", "tomllib"}
LOADER = "transformers.PreTrainedModel.from_pretrained"
# A release that does not take one of these hands it on to the model, which raises. Others may be quietly dropped.
FATAL_TO_A_LOADER = (
    "attn_implementation", "dtype", "load_in_4bit", "load_in_8bit", "resume_download", "use_auth_token",
    "use_flash_attention_2",
)  # fmt: skip


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    nodes: tuple[str, ...]
    job: dict[str, tuple[str, ...]] = {}
    usual: bool = False
    trainer: bool = False


class Layout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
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
    patched_by_unsloth: frozenset[str]
    entry: tuple[Entry, ...]

    def distribution_of(self, module: str) -> str:
        return self.distributions.get(module) or canonicalize_name(module)

    def module_of(self, distribution: str) -> str:
        name = canonicalize_name(distribution)
        return next((module for module, each in self.distributions.items() if each == name), name.replace("-", "_"))


@cache
def layout() -> Layout:
    return shipped_table("api-layout", Layout)
