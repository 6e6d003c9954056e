"""Regenerates rules/data/api/. Stop it at any time: only what is not in the work folder yet is fetched and read."""

import argparse
import ast
import datetime
import gc
import gzip
import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import platformdirs

from envdoctor.apidrift.model import Step, top
from envdoctor.libraries.layout import layout
from tools.api.archives import Published, archive, published
from tools.api.merging import Pruner, Record, write
from tools.api.reading import Facts, Reader

ROOT = Path(__file__).parents[2]
_READERS = (
    "beyond_stubs",
    "expressions",
    "fallbacks",
    "idioms",
    "library",
    "scope",
    "source",
    "statements",
    "symbols",
    "values",
)
_SINCE = "2022-06"  # so that what was current at the start of 2023 is covered
_IN_FULL = ("trl", "peft", "transformers", "accelerate", "datasets", "bitsandbytes", "huggingface_hub", "tokenizers")
# Only as far as those before them use them, so the order matters.
_IN_PART = (
    "liger_kernel", "deepspeed", "diffusers", "kernels", "torchao", "safetensors", "vllm", "torchvision", "triton",
    "torch", "pyarrow", "pandas", "numpy", "fsspec", "dill",
)  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.api", description=__doc__)
    parser.add_argument("--index", required=True, metavar="URL", help="a package index's simple API, as pip takes it")
    parser.add_argument("--work", type=Path, default=platformdirs.user_cache_path("envdoctor-tools"))
    parser.add_argument("--output", type=Path, default=ROOT / "rules" / "data" / "api")
    parser.add_argument("--since", default=_SINCE, metavar="DATE")
    parser.add_argument("--only", nargs="+", choices=_IN_FULL + _IN_PART, metavar="MODULE", help="for a trial")
    options = parser.parse_args()
    gc.set_threshold(1_000_000)  # syntax trees are many small objects, and looking for cycles would double the time

    records: dict[str, Record] = {}
    for name in (name for name in _IN_FULL + _IN_PART if name in (options.only or [name])):
        releases = published(options.index, layout().distribution_of(name), options.since)
        needs = {step for record in records.values() for step in record.needs() if top(step.target) == name}
        wanted = None if name in _IN_FULL else sorted(needs, key=msgspec.structs.astuple)
        records[name] = Record(releases, _facts(name, releases, wanted, options.work), str(datetime.date.today()))
        print(f"{name}: {len(releases)} releases", flush=True)
    pruner = Pruner(records)
    for name, record in records.items():
        write(options.output / f"{name}.zip", record.members | {"steps": msgspec.json.encode(pruner.steps(record))})


def _facts(name: str, releases: list[Published], wanted: Sequence[Step] | None, work: Path) -> Iterator[Facts]:
    folder = work / "facts" / name / _digest(wanted)
    folder.mkdir(parents=True, exist_ok=True)
    reader, archives = Reader(name), work / "archives" / layout().distribution_of(name)
    with ThreadPoolExecutor(4) as downloads:
        for source in downloads.map(lambda release: archive(release, archives), releases):
            path = folder / source.with_suffix(".gz").name
            if not path.exists():
                draft = path.with_suffix(f".{os.getpid()}")
                draft.write_bytes(gzip.compress(msgspec.msgpack.encode(reader.read(source, wanted)), 1))
                draft.replace(path)
            yield msgspec.msgpack.decode(gzip.decompress(path.read_bytes()), type=Facts)


def _digest(wanted: Sequence[Step] | None) -> str:
    """Of all that a release's facts depend on."""
    code = [ROOT / "envdoctor/apidrift/extract" / f"{name}.py" for name in _READERS]
    code += [ROOT / "envdoctor/apidrift/walk/names.py", ROOT / "tools/api/reading.py"]
    trees = [ast.dump(ast.parse(path.read_bytes())) for path in code]
    table = layout()
    settings = [table.followed, table.tested, table.distributions, table.instances, table.flags, table.entry]
    return hashlib.sha256(msgspec.json.encode([trees, settings, wanted], order="sorted")).hexdigest()[:16]


if __name__ == "__main__":
    main()
