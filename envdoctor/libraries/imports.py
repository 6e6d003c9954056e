"""The table of which training libraries import which others. rules/data/api-imports.toml explains its keys."""

from collections.abc import Iterable, Mapping
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from envdoctor.frameworks import FRAMEWORKS
from envdoctor.model.environment import TRAINER
from envdoctor.runtime.shipped import shipped_table


class ImportTable(Struct, frozen=True, forbid_unknown_fields=True):
    """What importing each library loads. All names are those of modules."""

    self_contained: frozenset[str]
    frameworks: frozenset[str]
    brings: dict[str, tuple[str, ...]]
    may_bring: dict[str, tuple[str, ...]]

    @property
    def libraries(self) -> set[str]:
        """Every library that the table names."""
        return self.loaded_by([*self.frameworks, *self.brings, *self.may_bring], surely=False)

    def loaded_by(self, modules: Iterable[str], *, surely: bool) -> set[str]:
        """Returns these modules and the libraries that they load in turn. `surely` follows only certain imports."""
        tables: list[Mapping[str, tuple[str, ...]]] = [self.brings, dict.fromkeys(self.frameworks, (TRAINER,))]
        if not surely:
            tables.append(self.may_bring)
        loaded, queue = set(), list(modules)
        while queue:
            if (module := queue.pop()) not in loaded:
                loaded.add(module)
                queue += [library for table in tables for library in table.get(module, ())]
        return loaded


@cache
def import_table() -> ImportTable:
    """Returns the shipped table, with the modules of each framework that uses Trainer added to its `frameworks`."""
    table = shipped_table("api-imports", ImportTable)
    modules: set[str] = set()
    for framework in FRAMEWORKS:
        if framework.uses_trainer:
            modules.update(framework.modules, (companion.replace("-", "_") for companion in framework.companions))
    modules.discard("transformers")  # it loads its Trainer only when asked for it
    return replace(table, frameworks=table.frameworks | modules)
