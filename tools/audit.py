"""Compare what `envdoctor --from` says of each measured environment with what its fine-tune really did."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import envdoctor
from envdoctor.model.finding import Finding
from envdoctor.model.job import Value
from tools.laboratory import CORE
from tools.rows import Row, read_rows

JOB: dict[str, Value] = {
    "peft": "lora",
    "precision": "fp32",
    "quantization": "none",
    "distributed": "none",
    "gradient_accumulation": 2,
    "gradient_checkpointing": False,
    "evaluation": True,
    "resume": False,
    "model_type": "llama",
}


def errors(row: Row, rules: Sequence[Path]) -> list[Finding]:
    job = {**JOB, "framework": "trl" if "trl" in row.packages else "transformers"}
    lines = [f"Python version: {row.python}", *(f"{name}=={version}" for name, version in row.packages.items())]
    with tempfile.TemporaryDirectory() as folder:
        freeze = Path(folder, "freeze.txt")
        freeze.write_text("\n".join(lines))
        report = envdoctor.check(from_=freeze, set=job, rules=rules)
    return [finding for finding in report.findings if finding.severity == "error"]


def names_a_culprit(found: Sequence[Finding], log: str) -> bool:
    """Whether a fix that a reader would try changes a package that the real failure mentions."""
    fixes = [fix for finding in found[:3] for fix in finding.fixes[:2]]
    changed = [name for fix in fixes for name in fix.packages_changed]
    return any(name in log.lower().replace("_", "-") for name in changed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="JSON Lines files of fine-tunes")
    parser.add_argument("--rules", type=Path, action="append", default=[], help="a folder of draft rules to add")
    options = parser.parse_args()
    try:
        rows = [row for path in options.results for row in read_rows(path)]
    except (OSError, ValueError) as error:
        parser.error(f"cannot read the results: {error}")
    foreseen: list[bool] = []
    left_alone: list[bool] = []
    for row in rows:
        found = errors(row, options.rules)
        right = not found if row.works else names_a_culprit(found, row.log)
        (left_alone if row.works else foreseen).append(right)
        if not right:
            said = f" (said: {', '.join(finding.id for finding in found)})" if found else ""
            print("false alarm:" if row.works else "missed:", row.describe([*CORE, "trl"]) + said)
    print(f"foreseen {_share(foreseen)} of the broken; left alone {_share(left_alone)} of the working")


def _share(marks: list[bool]) -> str:
    return f"{sum(marks)}/{len(marks)}" + (f" ({sum(marks) / len(marks):.1%})" if marks else "")


if __name__ == "__main__":
    main()
