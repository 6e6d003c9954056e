"""Measure given combinations, one an argument. The rest of the training stack is as the resolver chooses.

python -m tools.trial runs.jsonl "transformers==4.49.0 accelerate==0.33.0" "numpy==2.0.0 pyarrow==15.0.2"
"""

import argparse
from datetime import date
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tools.laboratory import CORE, Laboratory, Refused, laboratory
from tools.rows import Row


def add_trial_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--day", type=date.fromisoformat, help="install as on this day, such as 2025-03-01")
    parser.add_argument("--force", action="store_true", help="install what is named even against declared bounds")
    parser.add_argument("--code", help="run this Python in place of the fine-tune, and install only what is named")


def run_trial(lab: Laboratory, requirements: list[str], options: argparse.Namespace) -> Row:
    names = [str(canonicalize_name(Requirement(text).name)) for text in requirements]
    implied = [] if options.code else CORE
    pins = lab.resolve([*requirements, *implied], options.day, forced=requirements if options.force else ())
    row = lab.measure(pins, options.code)
    print(row.describe(list(dict.fromkeys([*names, *implied]))), flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="the JSON Lines file to add to")
    parser.add_argument("combinations", nargs="+", help="requirements, separated by spaces")
    add_trial_options(parser)
    options = parser.parse_args()
    refused = False
    with laboratory(options.results) as lab:
        for combination in options.combinations:
            try:
                run_trial(lab, combination.split(), options)
            except (Refused, InvalidRequirement) as error:
                print(f"{combination} cannot be installed: {error}", flush=True)
                refused = True
    parser.exit(refused)


if __name__ == "__main__":
    main()
