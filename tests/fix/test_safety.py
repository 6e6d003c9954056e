"""`fix` verifies only a whole cure, and its undo command refuses before it can lose anything."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from envdoctor.fix.restore import locked
from tests.support.cli import COMMAND, report, run, settings
from tests.support.stacks import pins, torch_environment
from tests.support.wheelhouse import Shop, fingerprint


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # so that redaction has a path to alter
    shop = Shop(tmp_path, monkeypatch)
    shop.install("alpha 1.0", files={"alpha/__init__.py": "VERSION = '1.0'", "alpha/old.py": ""})
    shop.offer("alpha 2.0 fresh", "fresh 1.0")
    shop.rule("old-alpha", {"alpha": "1.0"}, "alpha>=2")
    return shop


def applied(shop):
    """The undo command, as a program gets it."""
    plan = json.loads(run(*shop.arguments, "--apply", "--yes", "--format", "json").stdout)["plan"]
    assert plan["outcome"] == "applied"
    return plan["undo"]


def refusal_of(undo, shop):
    before = fingerprint(shop.venv.folder)
    done = subprocess.run(undo, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Nothing was changed, because ")
    assert fingerprint(shop.venv.folder) == before
    return done.stderr


def test_undo_refuses_until_each_obstacle_is_gone(shop):
    original = fingerprint(shop.venv.folder)
    undo = applied(shop)
    saved_file = Path(undo[-1]).parent / "files" / "0"
    contents = saved_file.read_bytes()
    saved_file.write_text("cut short")
    assert "missing or damaged" in refusal_of(undo, shop)
    saved_file.rename(aside := shop.folder / "aside")
    assert "missing or damaged" in refusal_of(undo, shop)
    aside.rename(saved_file).write_bytes(contents)

    module = shop.venv.site / "alpha" / "__init__.py"
    module.rename(aside)
    module.write_text("VERSION = 'edited'")
    assert f"these files have changed since: {module}" in refusal_of(undo, shop)
    aside.replace(module)

    with locked(shop.venv.site):
        assert "is changing" in refusal_of(undo, shop)

    for _ in range(2):
        subprocess.run(undo, check=True)
        assert fingerprint(shop.venv.folder) == original


@pytest.mark.parametrize(
    ("later", "named"), [("alpha 3.0", "alpha-3.0"), pytest.param("user 1.0 fresh", "user-1.0", marks=pytest.mark.slow)]
)
def test_undo_refuses_after_a_later_install_that_it_would_break(shop, later, named):
    undo = applied(shop)
    shop.install(later)
    assert named in refusal_of(undo, shop)


def test_undo_does_not_bring_back_what_was_uninstalled_since(shop):
    undo = applied(shop)
    subprocess.run([sys.executable, "-m", "uv", "pip", "uninstall", "-q", "-p", undo[0], "alpha"], check=True)
    assert "uninstalled since: alpha-2.0" in refusal_of(undo, shop)


def test_an_undo_that_was_cut_short_can_be_run_again(shop):
    original = fingerprint(shop.venv.folder)
    undo = applied(shop)
    (obstacle := shop.venv.site / "alpha" / ".envdoctor.partial").mkdir()
    assert "did not finish" in subprocess.run(undo, capture_output=True, text=True).stderr
    obstacle.rmdir()
    subprocess.run(undo, check=True)
    assert fingerprint(shop.venv.folder) == original


@pytest.mark.slow
def test_undo_leaves_an_unrelated_later_install_alone(shop):
    undo = applied(shop)
    shop.install("other 1.0")
    assert "stay as they are now: other." in subprocess.check_output(undo, text=True)
    assert shop.says("import alpha, other; print(alpha.VERSION, other.VERSION)") == "1.0 1.0"


@pytest.mark.slow
def test_a_backup_of_the_first_release_gets_the_checks_and_still_restores(shop):
    original = fingerprint(shop.venv.folder)
    first = applied(shop)
    folder = Path(first[-1]).parent
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps({key: manifest[key] for key in ("site", "saved", "incoming")}))
    (folder / "installed.json").unlink()
    (folder / "restore.py").write_text("raise SystemExit('the script that checks nothing')")
    shop.offer("alpha 3.0 fresh")
    shop.rule("newer-alpha", {"alpha": "2.0"}, "alpha>=3")
    second = applied(shop)
    assert "alpha-3.0" in refusal_of(first, shop)
    subprocess.run(second, check=True)
    subprocess.run(first, check=True)
    assert fingerprint(shop.venv.folder) == original


def test_of_two_applies_at_once_the_second_waits_and_finds_nothing_to_do(shop):
    command = [*COMMAND, *shop.arguments, "--apply", "--yes", "--format", "json"]
    with locked(shop.venv.site):
        both = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(2)]
        for each in both:
            assert each.stderr.readline().startswith("envdoctor: Waiting, because another")
    plans = [json.loads(each.communicate()[0])["plan"] for each in both]
    assert sorted((plan["outcome"], len(plan["changes"])) for plan in plans) == [("applied", 2), ("planned", 0)]
    assert shop.says("import alpha; print(alpha.VERSION)") == "2.0"


def test_a_plan_that_leaves_an_error_is_not_verified_or_applied(shop):
    shop.install("beta 1.0")
    shop.rule("needs-a-setting", {"beta": "1.0"}, 'set = { precision = "fp32" }')
    before = fingerprint(shop.venv.folder)
    plan = report(*shop.arguments, "--apply", "--yes")["plan"]
    assert (plan["verified"], plan["outcome"], plan["install"]) == (False, "planned", ["alpha==2.0", "fresh==1.0"])
    assert [each["id"] for each in plan["remaining"]] == ["needs-a-setting"]
    assert fingerprint(shop.venv.folder) == before


@pytest.mark.slow
def test_a_plan_that_breaks_8_bit_loading_is_not_verified(tmp_path):
    """peft 0.13 reads an attribute that newer bitsandbytes lacks. The job itself does not quantize."""
    python = torch_environment(tmp_path / "venv")
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "-p", python, "--overrides", "overrides.txt"]
    subprocess.run(
        [*install, *pins("4.53.3", "0.14.0", "1.8.1", "bitsandbytes==0.49.2")], check=True, cwd=tmp_path / "venv"
    )
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules" / "site-wants-old-peft.toml").write_text(
        'schema = 1\ntitle = "Too new"\nseverity = "error"\nbasis = "reported"\nexplanation = "For a test."\n'
        '[when]\npackages = { peft = ">=0.14" }\n[[fix]]\nsummary = "Go back"\ninstall = ["peft==0.13.2"]\n'
    )
    options = ["--python", python, "--rules", tmp_path / "rules", "--keep", "bitsandbytes", "--timeout", "1500"]
    plan = report("fix", "--verify", *options, *settings(peft="lora", quantization="none"))["plan"]
    assert (plan["install"], plan["verified"]) == (["peft==0.13.2"], False)
    assert "The plan breaks what works today: the load-8bit probe no longer passes." in plan["notes"]
