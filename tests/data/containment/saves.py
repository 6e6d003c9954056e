"""A job whose libraries write from native code, over last week's files, and read back what they wrote."""

import json
import os
import sys
from pathlib import Path

import datasets
import safetensors.torch
import tokenizers
import torch
import torch.distributed

folder = Path(sys.argv[1])
(folder / "new").mkdir()
result = {}

for name in ("last-week", "new/file"):
    path = str(folder / name)
    torch.save({"weight": torch.ones(1)}, path)
    result[f"torch {name}"] = torch.load(path, mmap=True)["weight"].item()
    safetensors.torch.save_file({"weight": torch.ones(1)}, path)
    result[f"safetensors {name}"] = safetensors.torch.load_file(path)["weight"].item()
    tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0}, [])).save(path)
    result[f"tokenizers {name}"] = isinstance(tokenizers.Tokenizer.from_file(path), tokenizers.Tokenizer)

(folder / "rows.jsonl").write_text('{"a": 0}\n{"a": 0}\n')
rows = datasets.load_dataset("json", data_files=str(folder / "rows.jsonl"), split="train")
rows = rows.map(lambda row: {"a": row["a"] + 1}, num_proc=2)
rows.save_to_disk(str(folder / "saved"))
result["arrow"] = datasets.load_from_disk(str(folder / "saved"))[0]["a"]
rows.to_parquet(str(folder / "rows.parquet"))
result["parquet"] = datasets.Dataset.from_parquet(str(folder / "rows.parquet"))[0]["a"]
result["shared memory"] = torch.ones(1).share_memory_().item()

store = torch.distributed.TCPStore("127.0.0.1", 0, 2, is_master=True, wait_for_workers=False)
if not (is_first := os.fork()):
    store = torch.distributed.TCPStore("127.0.0.1", store.port, 2)
torch.distributed.init_process_group("gloo", store=store, rank=int(not is_first), world_size=2)
torch.distributed.all_reduce(half := torch.tensor(0.5))
torch.distributed.barrier()
if is_first:
    print("RESULT", json.dumps(result | {"ranks": half.item()}), flush=True)
os._exit(0)
