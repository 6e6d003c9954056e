"""Find the two neighbouring releases of one package between which the fine-tune's outcome changes.

python -m tools.boundary runs.jsonl "accelerate>=0.30,<1.1" transformers==4.49.0 peft==0.14.0
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from tools.laboratory import Refused, laboratory
from tools.trial import add_trial_options, run_trial


def releases(wanted: Requirement) -> list[str]:
    command = [sys.executable, "-m", "pip", "index", "versions", "--only-binary=:all:", wanted.name]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr.strip())
    listed = re.findall(r"^Available versions: (.*)", done.stdout, re.MULTILINE)[0]
    return sorted(wanted.specifier.filter(listed.split(", ")), key=Version)


def boundary(versions: Sequence[str], works: Callable[[str], bool | None]) -> tuple[str, str] | None:
    """Neighbours with different outcomes, or None if both ends agree. `works` is None for a release to pass over."""
    remaining = list(versions)
    outcomes: dict[str, bool | None] = {}
    while len(remaining) > 1:
        first, middle, last = remaining[0], remaining[len(remaining) // 2], remaining[-1]
        if first in outcomes and last in outcomes and outcomes[first] == outcomes[last]:
            return None
        untried = next((version for version in (first, last, middle) if version not in outcomes), None)
        if untried is None:
            return first, last
        outcomes[untried] = works(untried)
        position = remaining.index(untried)
        if outcomes[untried] is None:
            del remaining[position]
        elif untried not in (first, last):
            remaining = remaining[position:] if outcomes[untried] == outcomes[first] else remaining[: position + 1]
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="the JSON Lines file to add to")
    parser.add_argument("range", type=Requirement, help="the package to vary, with the releases to consider")
    parser.add_argument("fixed", nargs="*", help="requirements that hold in every run")
    add_trial_options(parser)
    options = parser.parse_args()
    name = options.range.name
    with laboratory(options.results) as lab:

        def works(version: str) -> bool | None:
            try:
                return run_trial(lab, [f"{name}=={version}", *options.fixed], options).works
            except Refused:
                print(f"{name}=={version} cannot be installed with the rest", flush=True)
                return None

        found = boundary(releases(options.range), works)
    if not found:
        parser.exit(1, f"No boundary: the oldest and newest {options.range} that can be installed do not differ.\n")
    print(f"The outcome changes between {name} {found[0]} and {found[1]}.")


if __name__ == "__main__":
    main()
