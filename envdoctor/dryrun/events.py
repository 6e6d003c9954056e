"""Reads the events that the hook writes in probes/dryrun/events.py."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from envdoctor.model.dry_run import ChangeKind, DryRunChange, JobFailure, Rows, Stage
from envdoctor.model.finding import Finding, Fix


class JobRecord:
    """What the processes of one attempt have reported so far."""

    def __init__(self, scratch: Path) -> None:
        self._file = scratch / "events.jsonl"
        self._bytes_read = 0
        self.stage: Stage = "start"
        self.stages: dict[Stage, None] = {"start": None}  # an ordered set, as are the changes and gaps
        self.changes: dict[DryRunChange, None] = {}
        self.gaps: dict[str, None] = {}
        self.findings: list[Finding] = []
        self.failures: list[tuple[int, JobFailure]] = []  # with the process that each ended
        self.interpreters: dict[int, str] = {}  # by process, in the order in which they started
        self.working: dict[int, None] = {}  # the processes that got beyond the first stage
        self.stopped: str | None = None  # why the hook gave up
        self.retry_without: ChangeKind | None = None
        self._rows: dict[str, dict[int, Rows]] = {}  # by dataset, then by rank

    def update(self) -> None:
        """Reads the events that are new."""
        for event in self._new_events():
            self._add(event)

    @property
    def rows(self) -> Rows:
        """The rows of all datasets. Each rank checks its own share of one."""
        datasets = []
        for ranks in self._rows.values():
            checked, total = sum(rows.checked for rows in ranks.values()), next(iter(ranks.values())).total
            datasets.append(Rows(checked if total is None else min(checked, total), total))
        totals = [rows.total for rows in datasets if rows.total is not None]
        is_known = bool(datasets) and len(totals) == len(datasets)
        return Rows(sum(rows.checked for rows in datasets), sum(totals) if is_known else None)

    def _new_events(self) -> Iterator[dict[str, Any]]:
        with suppress(FileNotFoundError), self._file.open("rb") as file:
            file.seek(self._bytes_read)
            while (line := file.readline()).endswith(b"\n"):
                self._bytes_read += len(line)
                with suppress(msgspec.DecodeError):  # the disk filled up as it was written
                    yield msgspec.json.decode(line)

    def _add(self, event: dict[str, Any]) -> None:
        pid = event.get("pid", 0)
        match event["event"]:
            case "process":
                self.interpreters[pid] = event["interpreter"]
            case "stage":
                self.stage = event["name"]
                self.stages[self.stage] = self.working[pid] = None
            case "change":
                self.changes[DryRunChange(event["kind"], event["detail"], event.get("undoable", False))] = None
            case "gap":
                self.gaps[event["text"]] = None
            case "rows":
                self._rows.setdefault(event["dataset"], {})[event["rank"]] = Rows(event["checked"], event["total"])
            case "finding":
                self.findings.append(_finding(event))
            case "failure":
                self.failures.append((pid, msgspec.convert(event, JobFailure)))
            case "stopped" if self.stopped is None:
                self.stopped, self.retry_without = event["reason"], event.get("retry_without")


def _finding(event: dict[str, Any]) -> Finding:
    return Finding(
        id=event["id"],
        subjects=(event["title"],),
        severity=event["severity"],
        certainty="confirmed",
        title=event["title"],
        explanation=event["explanation"],
        evidence=tuple(event["evidence"]),
        fixes=(Fix(event["fix"]),),
    )
