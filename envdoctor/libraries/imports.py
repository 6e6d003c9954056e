"""Which training libraries load which others: rules/data/api-imports.toml, which explains its own keys."""

from collections.abc import Iterable, Mapping
from functools import cache

import msgspec

from envdoctor.model.environment import TRAINER
from envdoctor.runtime.shipped import shipped_table


class ImportTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    self_contained: frozenset[str]
    frameworks: frozenset[str]
    brings: dict[str, tuple[str, ...]]
    may_bring: dict[str, tuple[str, ...]]

    @property
    def libraries(self) -> set[str]:
        """All that the table has an opinion on."""
        return self.loaded_by([*self.frameworks, *self.brings, *self.may_bring], surely=False)

    def loaded_by(self, modules: Iterable[str], *, surely: bool) -> set[str]:
        """These modules, and the libraries that they load in turn."""
        tables: list[Mapping[str, tuple[str, ...]]] = [self.brings, dict.fromkeys(self.frameworks, (TRAINER,))]
        if not surely:
            tables.append(self.may_bring)
        loaded, queue = set(), list(modules)
        while queue:
            if (module := queue.pop()) not in loaded:
                loaded.add(module)
                queue += [each for table in tables for each in table.get(module, ())]
        return loaded


@cache
def import_table() -> ImportTable:
    return shipped_table("api-imports", ImportTable)
