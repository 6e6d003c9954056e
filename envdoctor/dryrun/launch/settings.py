"""What the router and the stand-ins know of an attempt. probes/dryrun/launchers/settings.py reads the same file."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from envdoctor.model.dry_run import ChangeKind

ROUTER = "envdoctor-router"


class LaunchSettings(Struct, frozen=True, kw_only=True):
    """The contents of launch.json, and the way to report from a process that has no hook."""

    scratch: str
    interpreter: str  # that was checked
    max_ranks: int
    simulate_cuda: bool
    stand_ins: tuple[str, ...]
    fixed: dict[str, str]  # variables that each process of the job must have
    first: dict[str, str]  # search paths, with the folder that each must start with

    @property
    def router(self) -> str:
        return f"{self.first['PATH']}/{ROUTER}"

    def with_hook(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Returns the variables with those that load the hook and find the stand-ins."""
        restored = {"PATH": os.defpath, **variables, **self.fixed}
        for name, folder in self.first.items():
            others = restored[name].split(os.pathsep) if restored.get(name) else []
            restored[name] = os.pathsep.join([folder, *(entry for entry in others if entry != folder)])
        return restored

    def emit(self, event: str, **fields: object) -> None:
        with Path(self.scratch, "events.jsonl").open("ab", buffering=0) as events:
            events.write(msgspec.json.encode({"event": event, "pid": os.getpid(), **fields}) + b"\n")

    def change(self, kind: ChangeKind, detail: str) -> None:
        self.emit("change", kind=kind, detail=detail)

    def gap(self, text: str) -> None:
        self.emit("gap", text=text)


class CannotContinue(Exception):
    """A stand-in cannot take the job further. The message completes "The dry run stopped, because ..."."""
