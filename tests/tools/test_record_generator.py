"""The generator of the record, against a small package index on loopback."""

import functools
import http.server
import json
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

from envdoctor.apidrift.record.releases import History, Release

RELEASES = {
    "peft": {"1.0": "from accelerate import Kept, Old", "2.0": "from accelerate import Kept"},
    "accelerate": {"1.0": "Kept = Old = 1", "2.0": "Kept = 1", "3.0rc1": ""},
}


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.requested.append(self.path)


@pytest.fixture
def index(tmp_path):
    server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "index"))
    server.requested = []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()


def publish(folder, name, releases):
    (folder / name).mkdir(parents=True, exist_ok=True)
    files = []
    for version, text in releases.items():
        path = folder / name / f"{name}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{name}/__init__.py", text)
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nRequires-Dist: numpy")
        files.append(
            {"filename": path.name, "url": path.name, "size": path.stat().st_size, "upload-time": "2025-01-01"}
        )
    (folder / name / "index.html").write_text(json.dumps({"files": files}))


def test_it_records_what_can_break_and_fetches_only_new_releases(tmp_path, index):
    def generate():
        url = f"http://127.0.0.1:{index.server_port}"
        options = ["--index", url, "--work", tmp_path / "work", "--output", tmp_path]
        command = [sys.executable, "-m", "tools.api", *options, "--only", *RELEASES]
        subprocess.run(command, check=True, capture_output=True, cwd=Path(__file__).parents[2])
        return (History(zipfile.ZipFile(tmp_path / f"{name}.zip").read) for name in RELEASES)

    for name, releases in RELEASES.items():
        publish(tmp_path / "index", name, releases)
    peft, accelerate = generate()
    assert accelerate.index.releases == ["1.0", "2.0"]
    assert "Old" in Release(accelerate, 0).symbols("accelerate")
    assert "Old" not in Release(accelerate, 1).symbols("accelerate")
    assert "accelerate.Old" in {use.target for use in Release(peft, 0).uses("peft")}
    assert "accelerate.Old" not in {use.target for use in Release(peft, 1).uses("peft")}

    index.requested.clear()
    publish(tmp_path / "index", "accelerate", RELEASES["accelerate"] | {"3.0": "Old = 1"})
    _, accelerate = generate()
    assert [path for path in index.requested if path.endswith(".whl")] == [
        "/accelerate/accelerate-3.0-py3-none-any.whl"
    ]
    assert accelerate.module_symbols("accelerate").variants["Old"][0][0] == (0, 1, 2, 3)
