"""Runs a job under the hook's part for models, beside checkpoints of real size and a Hub that serves them."""

import hashlib
import json
import os
import re
import shutil
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support import simulated_cuda
from tests.support.dry_runs import write, write_llama

JOBS = Path(__file__).parents[1] / "dryrun" / "models" / "jobs"
COMMIT = "c" * 40


def run_job(folder, name, *, python=sys.executable, **variables):
    """Runs a file of scenarios. `small` has 2.8 million parameters, and `large` 5.4 billion."""
    write_llama(folder / "small")
    write_llama(folder / "large", hidden=4096, layers=32, dtype="bfloat16")
    for path in folder.rglob("*.safetensors"):
        os.utime(path, (0, 0))  # so that the job cannot have written it
    (folder / "site").mkdir()
    shutil.copy(simulated_cuda.JOBS / "scenarios.py", folder / "site")
    options = {"python": python, "simulate_cuda": False, "part": "models"}
    return simulated_cuda.run_job(folder, JOBS / name, **options, **variables)


def write_sharded_llama(folder):
    write_llama(folder)
    shard = (folder / "model.safetensors").rename(folder / "model-00001-of-00001.safetensors")
    with shard.open("rb") as file:
        names = set(json.loads(file.read(int.from_bytes(file.read(8), "little")))) - {"__metadata__"}
    index = {"metadata": {}, "weight_map": dict.fromkeys(names, shard.name)}
    write(folder, "model.safetensors.index.json", json.dumps(index))
    return shard


@contextmanager
def hub(root):
    """Serves each folder in `root` as the repository `org/FOLDER`. Yields its address and the bytes sent by file."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _HubHandler)
    server.root, server.sent = root, {}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}", server.sent
    finally:
        server.shutdown()
        server.server_close()


class _HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        asked = re.match(r"(/api/models)?/org/([^/?]+)(?:/(\w+)/[^/?]+/?([^?]*))?", self.path)
        folder = self.server.root / asked[2]
        if not folder.is_dir():
            return self._reply(404, {"X-Error-Code": "RepoNotFound"})
        if asked[1]:
            return self._describe(folder, is_tree=asked[3] == "tree")
        if folder.name == "gated":
            return self._reply(403, {"X-Error-Code": "GatedRepo"})
        path = folder / asked[4]
        if not path.is_file():
            return self._reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        return self._send_file(path)

    do_HEAD = do_GET

    def _describe(self, folder, *, is_tree):
        files = [
            {"rfilename": path.name, "path": path.name, "type": "file", "size": path.stat().st_size, "oid": path.name}
            for path in folder.iterdir()
        ]
        answer = files if is_tree else {"id": f"org/{folder.name}", "sha": COMMIT, "siblings": files}
        self._reply(200, {}, json.dumps(answer).encode())

    def _send_file(self, path):
        size = path.stat().st_size
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha256(path.name.encode()).hexdigest()}"'}
        if self.command == "HEAD":
            return self._reply(200, {**headers, "Content-Length": size})
        part = re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        with path.open("rb") as file:
            file.seek(int(part[1]) if part else 0)
            content = file.read(int(part[2]) + 1 - int(part[1]) if part else 2**24)
        name = f"{path.parent.name}/{path.name}"
        self.server.sent[name] = self.server.sent.get(name, 0) + len(content)
        return self._reply(206 if part else 200, headers, content)

    def _reply(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *_):
        pass
