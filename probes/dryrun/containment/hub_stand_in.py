"""Answers the job's writes to the Hugging Face Hub as if they had worked. A repository that it made stays empty."""

from __future__ import annotations

import json
import re
from typing import Any, Callable, NamedTuple
from urllib.parse import quote, urlsplit

from .. import events
from ..settings import SCRATCH

_WRITTEN = SCRATCH / "repositories"  # an empty file for each, so that all ranks know
_COMMIT = "0" * 40
_OWNER = "dry-run"  # of a repository that the job names without one
_ACTIONS = "preupload|commit|branch|tag|settings|discussions|super-squash|revision|tree|paths-info|refs|commits"
_API = re.compile(rf"(.*)/api/(model|dataset|space)s/([^/]+(?:/(?!(?:{_ACTIONS})/)[^/]+)?)(?:/([\w-]+).*)?")
_FILE = re.compile(r".*?/([^/]+/[^/]+)/resolve/.+")


class Answer(NamedTuple):
    """An HTTP response."""

    status: int
    headers: dict[str, str]
    body: bytes


_NO_ENTRY = Answer(404, {"X-Error-Code": "EntryNotFound"}, b"")


def answer_write(method: str, url: str, body: Callable[[], Any]) -> Answer:
    address = url.partition("?")[0]
    if address.endswith("/api/validate-yaml"):
        return _json({})
    if address.endswith("/info/lfs/objects/batch"):  # an object without actions is one that the Hub has already
        return _json({"transfer": "basic", "objects": json.loads(body())["objects"]})
    if address.endswith("/api/repos/create"):
        request = json.loads(body())
        name = f"{request.get('organization') or _OWNER}/{request['name']}"
        _note_upload(name)
        return _json({"url": _page(address.rpartition("/api/")[0], request.get("type") or "model", name)})
    if not (found := _API.fullmatch(address)):
        events.change("network", f"{method} {urlsplit(url).path} was not sent to the Hub")
        return _json({})
    endpoint, kind, name, action = found.groups()
    _note_upload(name := name if "/" in name else f"{_OWNER}/{name}")
    if action == "preupload":
        paths = [file["path"] for file in json.loads(body())["files"]]
        return _json({"files": [{"path": path, "uploadMode": "lfs", "shouldIgnore": False} for path in paths]})
    page = _page(endpoint, kind, name)
    commit = {"commitUrl": f"{page}/commit/{_COMMIT}", "commitOid": _COMMIT, "pullRequestUrl": f"{page}/discussions/1"}
    return _json(commit if action == "commit" else {})


def answer_read(url: str) -> Answer | None:
    """Returns what the Hub would say of an empty repository, if the job has written to the one that the URL names."""
    address = url.partition("?")[0]
    if found := _FILE.fullmatch(address):
        return _NO_ENTRY if _was_written(found[1]) else None
    if not (found := _API.fullmatch(address)) or not _was_written(name := found[3]):
        return None
    if found[4] in (None, "revision"):
        return _json({"id": name, "sha": _COMMIT, "private": False, "siblings": [], "tags": [], "likes": 0})
    if re.search(r"/tree/[^/]+/.", address):
        return _NO_ENTRY
    if found[4] == "commits":
        return _json([{"id": _COMMIT, "authors": [], "date": "1970-01-01T00:00:00.000Z", "title": "", "message": ""}])
    return _json({"branches": [], "tags": [], "converts": [], "pullRequests": []} if found[4] == "refs" else [])


def _note_upload(name: str) -> None:
    _WRITTEN.mkdir(exist_ok=True)
    (_WRITTEN / quote(name, safe="")).touch()
    shown = name[len(_OWNER) + 1 :] if name.startswith(f"{_OWNER}/") else name
    events.change("network", f"nothing was uploaded to {shown} on the Hub")


def _was_written(name: str) -> bool:
    return any((_WRITTEN / quote(full, safe="")).exists() for full in (name, f"{_OWNER}/{name.rpartition('/')[2]}"))


def _page(endpoint: str, kind: str, name: str) -> str:
    return f"{endpoint}/{name}" if kind == "model" else f"{endpoint}/{kind}s/{name}"


def _json(content: object) -> Answer:
    return Answer(200, {"Content-Type": "application/json"}, json.dumps(content).encode())
