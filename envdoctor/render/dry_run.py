"""What a report says of its dry run, in the same words in the terminal and in Markdown."""

from collections.abc import Iterator

from envdoctor.model.dry_run import STAGE_NAMES, Containment, Device, DryRun, Rows
from envdoctor.model.report_format import DryRunLabel

_DEVICES: dict[Device, str] = {
    "gpu": "on the GPU",
    "cpu": "on the CPU",
    "simulated-cuda": "on the CPU with CUDA simulated",
}
_CONTAINMENTS: dict[Containment, str] = {
    "overlay": "protected by an overlay, which was thrown away",
    "landlock": "protected by Landlock",
    "none": "not protected by the kernel",
}


def dry_run_rows(dry_run: DryRun) -> Iterator[tuple[DryRunLabel, str]]:
    """The labels and texts of the section on a dry run. Each change has a row of its own."""
    yield "Dry run", f"{_ending(dry_run)} after {dry_run.seconds:.1f} s, {_DEVICES[dry_run.device]}"
    yield "Stages", ", ".join(STAGE_NAMES[stage] for stage in dry_run.stages)
    yield "Rows", _rows_checked(dry_run.rows)
    yield "Files", _CONTAINMENTS[dry_run.containment]
    for detail in dict.fromkeys(change.detail for change in dry_run.changes):
        yield "Changed", detail


def dry_run_sentence(dry_run: DryRun) -> str:
    """How far the dry run came, for the verdict line."""
    sentence = f"The dry run {_ending(dry_run)}"
    if not dry_run.completed:
        return sentence
    sentence += f", at toy size {_DEVICES[dry_run.device]}"
    rows = dry_run.rows
    return sentence if rows.checked == rows.total else f"{sentence}; rows: {_rows_checked(rows)}"


def _ending(dry_run: DryRun) -> str:
    if dry_run.completed:
        return "reached the job's end"
    return f"stopped at {STAGE_NAMES[dry_run.stopped_in or dry_run.stages[-1]]}"


def _rows_checked(rows: Rows) -> str:
    if rows.total is None:
        if rows.checked:
            return f"{rows.checked:,} checked, of a stream whose length is unknown"
        return "not counted, since no DataLoader was read"
    return (
        f"all {rows.total:,} checked" if rows.checked == rows.total else f"{rows.checked:,} of {rows.total:,} checked"
    )
