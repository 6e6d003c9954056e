"""A server on loopback that answers like the Hugging Face Hub, and records each request."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

CONFIG, WEIGHTS, COMMIT = b'{"model_type": "llama"}', b"0123456789", "a" * 40
TOKEN = "hf_planted"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, token = urlsplit(self.path).path, self.headers.get("Authorization")
        self.server.requests.append((self.command, self.path, token))
        status, headers, body = self._response(path, token)
        self.send_response(status)
        for name, value in {"X-Repo-Commit": COMMIT, "ETag": f'"{len(path)}"', **headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def _response(self, path, token):
        if path.startswith("/org/gated/") and token != f"Bearer {TOKEN}":
            return 403, {"X-Error-Code": "GatedRepo"}, b""
        if path in ("/org/model/resolve/main/config.json", "/org/gated/resolve/main/config.json"):
            return 200, {}, CONFIG
        if path == "/org/model/resolve/main/large.bin":
            return 302, {"Location": f"{self.server.downloads}/blob", "X-Linked-Size": str(len(WEIGHTS))}, b""
        if path == "/blob":
            return (206, {}, WEIGHTS[2:5]) if self.headers.get("Range") == "bytes=2-4" else (200, {}, WEIGHTS)
        if path == "/api/models/org/model/paths-info/main":
            return 200, {}, json.dumps([{"type": "file", "path": "large.bin", "size": 10, "oid": COMMIT}]).encode()
        return 404, {"X-Error-Code": "EntryNotFound" if path.startswith("/org/model/") else "RepoNotFound"}, b""

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _answer

    def log_message(self, *_):
        pass


@contextmanager
def mock_server(downloads=None):
    """`downloads` is the address of another one, to which large files are redirected."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.downloads, server.url = [], downloads, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
