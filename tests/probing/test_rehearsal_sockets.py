"""The rehearsal's own processes listen on loopback, or not at all."""

import ipaddress
import json
import sys

import pytest

from tests.support.cli import only, problems, report, settings, statuses
from tests.support.stacks import JULY_2024, pins, stack

# As each rank ends, it lists the listening sockets that it and the worker that started it hold.
WATCH = """\
import json, os, sys

def listening(pid):
    held = set()
    for descriptor in os.listdir(f"/proc/{{pid}}/fd"):
        try:
            held.add(os.readlink(f"/proc/{{pid}}/fd/{{descriptor}}"))
        except OSError:
            pass
    for table in filter(os.path.exists, (f"/proc/{{pid}}/net/tcp", f"/proc/{{pid}}/net/tcp6")):
        for row in map(str.split, list(open(table))[1:]):
            if row[3] == "0A" and f"socket:[{{row[9]}}]" in held:
                yield row[1].partition(":")[0]

if sys.argv[1:] == ["rank"]:
    leave = os._exit
    def report_and_leave(status):
        with open(os.path.join({folder!r}, f"{{os.getpid()}}.json"), "w") as file:
            json.dump([*listening(os.getpid()), *listening(os.getppid())], file)
        leave(status)
    os._exit = report_and_leave
"""
STACKS = {
    "newest": lambda: sys.executable,
    "2024": lambda: stack(*pins(*JULY_2024.split())),
    "deepspeed": lambda: stack("transformers", "peft", "accelerate", "deepspeed", "ninja"),
}


def address(text):
    """Parses an address of /proc/net, which has 32-bit words in the processor's byte order."""
    words = [int(text[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(text), 8)]
    return ipaddress.ip_address(b"".join(words))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "strategy"),
    [("newest", "ddp"), ("newest", "fsdp"), ("newest", "fsdp2"), ("2024", "ddp"), ("deepspeed", "deepspeed")],
)
def test_the_ranks_listen_on_loopback_alone(tmp_path, name, strategy):
    (tmp_path / "sitecustomize.py").write_text(WATCH.format(folder=str(tmp_path)))
    job = settings(distributed=strategy, peft="lora")
    # A pod's own settings for torchrun must not reach the ranks.
    answer = report("--python", STACKS[name](), *only("job"), *job, PYTHONPATH=tmp_path, PET_NNODES=2)
    assert statuses(answer)["job"] == "passed", problems(answer)
    by_rank = [json.loads(path.read_text()) for path in tmp_path.glob("*.json")]
    assert [{str(address(socket)) for socket in sockets} for sockets in by_rank] == [{"127.0.0.1"}] * 2
