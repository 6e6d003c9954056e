"""Listing the installed distributions from their metadata."""

import json


def test_origins(venv):
    git = {"url": "https://me:hunter2@example.org/peft.git", "vcs_info": {"vcs": "git", "commit_id": "1a2b3c4d5e"}}
    local = json.dumps({"url": "file:///src/x", "dir_info": {"editable": True}})
    venv.add("peft", "0.5.0.dev0", direct_url_json=json.dumps(git))
    venv.add("trl", "0.9.0", direct_url_json=local)
    venv.add("torch", "2.3.1", direct_url_json=local)
    venv.add("numpy", "1.26.4", direct_url_json="{")
    (venv.folder / "conda-meta").mkdir()
    (venv.folder / "conda-meta" / "pytorch-2.3.1-cpu_py311_0.json").write_text("{}")
    assert venv.report()["environment"]["origins"] == {
        "peft": {"kind": "git", "url": "https://example.org/peft.git", "commit": "1a2b3c4d5e"},
        "trl": {"kind": "editable", "url": "file:///src/x"},
        "torch": {"kind": "conda"},
    }


def test_damaged_metadata_costs_only_that_package(venv):
    venv.add("Good_One", "1.0", "not a (requirement")
    (venv.add("garbled", "1.0") / "METADATA").write_bytes(b"\xff\xfe\x00")
    (venv.add("emptied", "1.0") / "METADATA").unlink()
    (venv.site / "old.egg-info").write_text("Name: old\nVersion: 2004d\n")
    assert venv.report()["environment"]["packages"] == {"good-one": "1.0", "old": "2004d"}
