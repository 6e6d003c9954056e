"""The undo command of `fix --apply` restores the environment, and refuses before it can lose anything."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from envdoctor.fix.restore import locked
from tests.support.cli import COMMAND, run
from tests.support.wheelhouse import FixSandbox, fingerprint


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # so that redaction has a path to alter
    sandbox = FixSandbox(tmp_path, monkeypatch)
    sandbox.install("alpha 1.0", files={"alpha/__init__.py": "VERSION = '1.0'", "alpha/old.py": ""})
    sandbox.offer("alpha 2.0 fresh", "fresh 1.0")
    sandbox.rule("old-alpha", {"alpha": "1.0"}, "alpha>=2")
    return sandbox


def apply_plan(sandbox):
    """Applies the plan, and returns the undo command from the JSON."""
    plan = json.loads(run(*sandbox.arguments, "--apply", "--yes", "--format", "json").stdout)["plan"]
    assert plan["outcome"] == "applied"
    return plan["undo"]


def undo_refusal(undo, sandbox):
    """Runs an undo command that has to refuse, and returns its message."""
    before = fingerprint(sandbox.venv.folder)
    done = subprocess.run(undo, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Nothing was changed, because ")
    assert fingerprint(sandbox.venv.folder) == before
    return done.stderr


def test_undo_refuses_until_each_obstacle_is_gone(sandbox):
    original = fingerprint(sandbox.venv.folder)
    undo = apply_plan(sandbox)
    saved_file = Path(undo[-1]).parent / "files" / "0"
    contents = saved_file.read_bytes()
    saved_file.write_text("cut short")
    assert "missing or damaged" in undo_refusal(undo, sandbox)
    saved_file.rename(aside := sandbox.folder / "aside")
    assert "missing or damaged" in undo_refusal(undo, sandbox)
    aside.rename(saved_file).write_bytes(contents)

    module = sandbox.venv.site / "alpha" / "__init__.py"
    module.rename(aside)
    module.write_text("VERSION = 'edited'")
    assert f"these files were changed after the fix: {module}" in undo_refusal(undo, sandbox)
    aside.replace(module)

    with locked(sandbox.venv.site):
        assert "is changing" in undo_refusal(undo, sandbox)

    for _ in range(2):
        subprocess.run(undo, check=True)
        assert fingerprint(sandbox.venv.folder) == original


@pytest.mark.parametrize(
    ("later", "named"), [("alpha 3.0", "alpha-3.0"), pytest.param("user 1.0 fresh", "user-1.0", marks=pytest.mark.slow)]
)
def test_undo_refuses_after_a_later_install_that_it_would_break(sandbox, later, named):
    undo = apply_plan(sandbox)
    sandbox.install(later)
    assert named in undo_refusal(undo, sandbox)


def test_undo_does_not_bring_back_what_was_uninstalled_since(sandbox):
    undo = apply_plan(sandbox)
    subprocess.run([sys.executable, "-m", "uv", "pip", "uninstall", "-q", "-p", undo[0], "alpha"], check=True)
    assert "uninstalled after the fix: alpha-2.0" in undo_refusal(undo, sandbox)


def test_an_undo_that_was_cut_short_can_be_run_again(sandbox):
    original = fingerprint(sandbox.venv.folder)
    undo = apply_plan(sandbox)
    (obstacle := sandbox.venv.site / "alpha" / ".envdoctor.partial").mkdir()
    assert "did not finish" in subprocess.run(undo, capture_output=True, text=True).stderr
    obstacle.rmdir()
    subprocess.run(undo, check=True)
    assert fingerprint(sandbox.venv.folder) == original


@pytest.mark.slow
def test_undo_leaves_an_unrelated_later_install_alone(sandbox):
    undo = apply_plan(sandbox)
    sandbox.install("other 1.0")
    assert "stay as they are now: other." in subprocess.check_output(undo, text=True)
    assert sandbox.run_python("import alpha, other; print(alpha.VERSION, other.VERSION)") == "1.0 1.0"


@pytest.mark.slow
def test_a_backup_of_the_first_release_gets_the_checks_and_still_restores(sandbox):
    original = fingerprint(sandbox.venv.folder)
    first = apply_plan(sandbox)
    folder = Path(first[-1]).parent
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps({key: manifest[key] for key in ("site", "saved", "incoming")}))
    (folder / "installed.json").unlink()
    (folder / "restore.py").write_text("raise SystemExit('the script that checks nothing')")
    sandbox.offer("alpha 3.0 fresh")
    sandbox.rule("newer-alpha", {"alpha": "2.0"}, "alpha>=3")
    second = apply_plan(sandbox)
    assert "alpha-3.0" in undo_refusal(first, sandbox)
    subprocess.run(second, check=True)
    subprocess.run(first, check=True)
    assert fingerprint(sandbox.venv.folder) == original


def test_of_two_applies_at_once_the_second_waits_and_finds_nothing_to_do(sandbox):
    command = [*COMMAND, *sandbox.arguments, "--apply", "--yes", "--format", "json"]
    with locked(sandbox.venv.site):
        both = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(2)]
        for process in both:
            assert process.stderr.readline().startswith("envdoctor: Waiting, because another")
    plans = [json.loads(process.communicate()[0])["plan"] for process in both]
    assert sorted((plan["outcome"], len(plan["changes"])) for plan in plans) == [("applied", 2), ("planned", 0)]
    assert sandbox.run_python("import alpha; print(alpha.VERSION)") == "2.0"
