"""Measure random combinations that the resolver accepts: some packages pinned on one day, the rest installed later.

The same seed and --until give the same combinations, so a command that was interrupted continues where it stopped.
"""

import argparse
import random
from datetime import date, timedelta
from pathlib import Path

from tools.laboratory import CORE, Laboratory, Refused, laboratory

FIRST_DAY = date(2023, 6, 1)
FIRST_SFT_CONFIG = date(2024, 6, 7)  # trl 0.9, the oldest that the fine-tune is written for
INDIRECT = [
    "huggingface-hub",
    "tokenizers",
    "safetensors",
    "numpy",
    "pyarrow",
    "pandas",
    "fsspec",
    "dill",
    "setuptools",
]
BYSTANDERS = [
    *("torchao", "bitsandbytes", "kernels", "diffusers", "wandb", "tensorboard"),
    *("scikit-learn", "scipy", "protobuf", "pillow", "rich"),
]


def day_between(chance: random.Random, first: date, last: date) -> date:
    return first + timedelta(days=chance.randint(0, (last - first).days))


def combination(lab: Laboratory, chance: random.Random, until: date) -> dict[str, str]:
    with_trl = chance.random() < 0.45
    # The earlier of two days, because conflicts grow with the time between the pins and the rest.
    early = min(day_between(chance, FIRST_SFT_CONFIG if with_trl else FIRST_DAY, until) for _ in range(2))
    late = until if chance.random() < 0.3 else day_between(chance, early, until)
    libraries = [*CORE, "trl"] if with_trl else CORE
    bystanders = chance.sample(BYSTANDERS, chance.choice([0, 0, 1, 1, 2]))
    old = [
        *chance.sample(libraries, chance.randint(1, 3)),
        *chance.sample(INDIRECT, chance.choice([0, 0, 1, 2])),
        *(name for name in bystanders if chance.random() < 0.6),
    ]
    pins = [f"{name}=={version}" for name, version in lab.resolve(old, early, "--no-deps").items()]
    return lab.resolve([*(name.replace("trl", "trl>=0.9") for name in libraries), *bystanders, *pins], late)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON Lines file to add to")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--rows", type=int, default=100, help="how many combinations to measure")
    parser.add_argument("--until", type=date.fromisoformat, default=date.today(), help="the last day to draw")
    options = parser.parse_args()
    measured: set[str] = set()
    refusal = ""
    with laboratory(options.results) as lab:
        for attempt in range(20 * options.rows):
            try:
                row = lab.measure(combination(lab, random.Random(f"{options.seed}/{attempt}"), options.until))
            except Refused as error:
                refusal = f" The last refusal: {error}"
                continue
            print(row.describe([*CORE, "trl", *BYSTANDERS]), flush=True)
            measured.add(row.id)
            if len(measured) == options.rows:
                return
    parser.exit(1, f"Only {len(measured)} combinations could be installed.{refusal}\n")


if __name__ == "__main__":
    main()
