"""A job that reads from the Hub and pushes to it."""

import json
import sys
import urllib.request
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.utils import get_session

api, (token, unreachable) = hub.HfApi(), sys.argv[1:]
Path("out").mkdir()
Path("out/adapter.bin").write_text("toy")
Path("out/README.md").write_text("---\nlicense: mit\n---\n")


def download(*args, **kwargs):
    return Path(hub.hf_hub_download(*args, **kwargs)).read_text()


def push():
    name = api.create_repo("tuned", exist_ok=True, private=True).repo_id
    api.create_branch(name, branch="step-1")
    api.upload_file(path_or_fileobj=b"toy", path_in_repo="notes", repo_id=name, create_pr=True)
    api.upload_folder(folder_path="out", repo_id=name, delete_patterns="*.bin", run_as_future=True).result()
    api.create_tag(name, tag="v1")
    return api.list_repo_files(name)


def change_what_exists():
    api.upload_folder(folder_path="out", repo_id="org/model")
    api.delete_file("config.json", "org/model")
    api.delete_repo("org/model")


def read_range():
    url = hub.hf_hub_url("org/model", "large.bin")
    return urllib.request.urlopen(urllib.request.Request(url, headers={"Range": "bytes=2-4"})).read().decode()


def read_unreachable():
    hub.constants.ENDPOINT = unreachable
    get_session().get(f"{unreachable}/api/models")


ACTS = {
    "config": lambda: download("org/model", "config.json"),
    "cached": lambda: download("org/model", "config.json", local_files_only=True),
    "range": read_range,
    "redirected": lambda: download("org/model", "large.bin", token=token),
    "paths-info": lambda: api.get_paths_info("org/model", ["large.bin"])[0].size,
    "no-file": lambda: download("org/model", "absent.json"),
    "no-repository": lambda: download("org/absent", "config.json"),
    "gated": lambda: download("org/gated", "config.json"),
    "with-token": lambda: download("org/gated", "config.json", token=token),
    "push": push,
    "card-of-pushed": lambda: hub.ModelCard.load("dry-run/tuned"),
    "glob-in-pushed": lambda: hub.HfFileSystem().glob("dry-run/tuned/data/train-*"),
    "no-folder": lambda: api.upload_folder(folder_path="absent", repo_id="org/model"),
    "change-what-exists": change_what_exists,
    "unreachable": read_unreachable,
}


def outcome(act):
    try:
        return act()
    except Exception as error:
        print(repr(error))
        return type(error).__name__.replace("Remote", "").replace("Connection", "Connect")


print("RESULT", json.dumps({name: outcome(act) for name, act in ACTS.items()}))
