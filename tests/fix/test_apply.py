"""Trying a plan in an overlay, applying it, and going back."""

import json
import shlex
import shutil
import subprocess
import sys
import time

import pytest
from msgspec.structs import replace

from envdoctor.fix.backup import install_folder
from envdoctor.fix.overlay import build_overlay
from envdoctor.fix.uv import Uv, UvFailed
from envdoctor.installed.interpreter.find import describe
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.plan import Change, Plan
from tests.support.cli import COMMAND, processes_with, refusal, report, run, settings, wait_until
from tests.support.stacks import torch_environment
from tests.support.wheelhouse import Shop, fingerprint


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """One upgrade, one addition and one removal cure it."""
    shop = Shop(tmp_path, monkeypatch)
    shop.install("alpha 1.0", "spare 1.0")
    shop.offer("alpha 2.0 fresh", "fresh 1.0")
    shop.rule("old-alpha", {"alpha": "1.0"}, "alpha>=2")
    shop.rule("any-spare", {"spare": "1.0"}, 'remove = ["spare"]')
    return shop


def test_verify_leaves_the_environment_as_it_was(shop):
    before = fingerprint(shop.venv.folder)
    answer = report(*shop.arguments, "--verify")
    plan = answer["plan"]
    assert (plan["install"], plan["remove"], plan["verified"]) == (["alpha==2.0", "fresh==1.0"], ["spare"], True)
    assert (answer["status"], fingerprint(shop.venv.folder)) == (1, before)


def test_the_overlay_really_hides_what_goes(shop):
    shop.install("part-a 1.0", files={"shared/a.py": "", "shared/old.py": "", "gone/deep/module.py": ""})
    shop.install("part-b 1.0", files={"shared/b.py": ""})
    shop.offer("part-a 2.0", files={"shared/a.py": ""})
    shop.says("import gone.deep.module, spare; print('bytecode')")
    plan = Plan(install=("part-a==2.0",), changes=(Change("part-a", "1.0", "2.0"), Change("spare", "1.0", None)))
    python, deadline, before = str(shop.venv.python), time.monotonic() + 300, fingerprint(shop.venv.folder)
    uv = Uv(None, shop.folder, deadline)
    overlay = build_overlay(plan, python, describe(python, deadline), shop.folder / "overlay", uv)
    modules = ["alpha", "shared.a", "shared.b", "shared.old", "gone", "spare"]
    found = f"import importlib.util as u; print(*[name for name in {modules} if u.find_spec(name)])"
    assert shop.says(found, overlay.python) == "alpha shared.a shared.b"
    listed = "import importlib.metadata as m; print(*sorted(d.name + d.version for d in m.distributions()))"
    assert shop.says(listed, overlay.python) == "alpha1.0 part-a2.0 part-b1.0 torch2.6.0"
    assert fingerprint(shop.venv.folder) == before


@pytest.mark.slow
def test_a_trial_that_cannot_be_installed_is_no_proof(shop):
    shop.offer("fresh 1.0", files={"fresh-1.0.data/nowhere/file": ""})
    before = fingerprint(shop.venv.folder)
    plan = report(*shop.arguments, "--apply", "--yes")["plan"]
    assert (plan["verified"], plan["outcome"]) == (False, "planned")
    assert fingerprint(shop.venv.folder) == before


def test_apply_installs_and_its_undo_command_goes_back(shop):
    (shop.venv.site / "alpha" / "__init__.py").unlink()
    (shop.venv.site / "alpha" / "__init__.py").write_text("VERSION = 'edited by hand'")
    before = fingerprint(shop.venv.folder)
    done = run(*shop.arguments, "--apply", "--format", "json", stdin="y\n")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["plan"]["outcome"], answer["verdict"]) == (0, "applied", "ready")
    assert shop.says("import alpha, fresh; print(alpha.VERSION)") == "2.0"
    assert "No module named 'spare'" in shop.says("import spare")
    subprocess.run(shlex.split(done.stderr.rpartition("go back with: ")[2]), check=True)
    assert fingerprint(shop.venv.folder) == before


@pytest.mark.parametrize(("answer", "status"), [("n\n", 1), pytest.param("", 2, marks=pytest.mark.slow)])
def test_apply_needs_a_yes(shop, answer, status):
    before = fingerprint(shop.venv.folder)
    assert run(*shop.arguments, "--apply", stdin=answer).returncode == status
    assert fingerprint(shop.venv.folder) == before


@pytest.mark.parametrize("failing", ["Installing failed", "The check failed"])
def test_a_failed_apply_is_restored(shop, failing):
    before = fingerprint(shop.venv.folder)
    with shop.repairing(apply=True) as repairer:
        plan = repairer.plan(lambda _: None).plan
        if failing == "Installing failed":
            (shop.wheels / "fresh-1.0-py3-none-any.whl").unlink()
        else:
            shop.rule("new-alpha", {"alpha": "2.0"}, "alpha>=3")
        repair = repairer.apply(plan, lambda _: None, lambda _: None)
    assert (repair.plan.outcome, repair.exit_status("error")) == ("restored", 1)
    assert repair.plan.notes[-1].startswith(failing)
    assert fingerprint(shop.venv.folder) == before


@pytest.mark.parametrize("killed", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_after_a_kill_the_printed_command_restores_and_other_signals_need_none(shop, killed):
    # The new release holds up the check that follows the install, for as long as envdoctor lives.
    mark = shop.folder / "installed"
    wait = f"(open({str(mark)!r}, 'w'), [time.sleep(0.1) for _ in range(1200) if os.path.exists({str(mark)!r})])"
    hook = f"import os, sys, time; sys.prefix.endswith('my env') and {wait}\n"
    shop.offer("alpha 2.0 fresh", files={"alpha/__init__.py": "", "alpha.pth": hook})
    before, command = fingerprint(shop.venv.folder), [*COMMAND, *shop.arguments, "--apply", "--yes"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        undo = shlex.split(process.stderr.readline().partition("go back with: ")[2])
        wait_until(mark.exists)
        process.kill() if killed else process.terminate()
        said = process.stderr.read()
    mark.unlink()
    if killed:
        assert fingerprint(shop.venv.folder) != before
        subprocess.run(undo, check=True)
    else:
        assert (process.returncode, said.startswith("Stopped. The environment is as it was")) == (143, True)
        assert [*shop.temporary.iterdir(), *(shop.folder / "state" / "envdoctor" / "undo").iterdir()] == []
    assert fingerprint(shop.venv.folder) == before


def test_a_signal_on_the_way_back_does_not_leave_it_half_done(shop, monkeypatch):
    def interrupted_once(*arguments, **options):
        monkeypatch.setattr(shutil, "copy2", real)
        raise SystemExit(143)

    before, real = fingerprint(shop.venv.folder), shutil.copy2
    with shop.repairing(apply=True) as repairer:
        plan = repairer.plan(lambda _: None).plan
        (shop.wheels / "fresh-1.0-py3-none-any.whl").unlink()
        with pytest.raises(SystemExit):
            repairer.apply(
                plan, lambda _: None, lambda undo: undo and monkeypatch.setattr(shutil, "copy2", interrupted_once)
            )
    assert fingerprint(shop.venv.folder) == before


def test_what_uv_has_started_ends_with_it(shop):
    python = shop.folder / "slow-python"
    python.write_text(f"#!/bin/sh\nMARK={shlex.quote(str(shop.folder))} sleep 600 &\nwait\n")
    python.chmod(0o755)
    with pytest.raises(UvFailed, match="the time ran out"):
        Uv(None, shop.folder, time.monotonic() + 1).install(str(python), ["alpha==2.0"], None)
    wait_until(lambda: not processes_with(f"MARK={shop.folder}"), 10)


@pytest.mark.slow
def test_apply_refuses_what_is_not_its_to_change(shop):
    interpreter = describe(str(shop.venv.python), time.monotonic() + 300)
    with pytest.raises(EnvdoctorError, match="the system manages this Python"):
        install_folder(replace(interpreter, externally_managed=True))
    shop.venv.site.chmod(0o555)
    assert "read-only" in refusal(*shop.arguments, "--apply", "--yes")
    shop.venv.site.chmod(0o755)
    (shop.venv.site / "alpha-1.0.dist-info" / "INSTALLER").write_text("conda\n")
    assert "alpha belongs to conda" in refusal(*shop.arguments, "--apply", "--yes")


def test_verify_learns_from_the_failure_behind_the_first(shop):
    """Only the new release's own files show what it needs."""
    shop.install("peft 98.0")
    shop.offer("peft 99.0", files={"peft/__init__.py": "import hidden_need"})
    shop.offer("hidden-need 1.0")
    shop.rule("old-peft", {"peft": "98.0"}, "peft>=99")
    plan = shop.plan(verify=True)
    assert (plan.verified, plan.trials) == (True, 2)
    assert {"peft==99.0", "hidden-need==1.0"} <= set(plan.install)


@pytest.mark.slow
def test_a_real_broken_stack_trains_after_apply(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    python = torch_environment(tmp_path / "venv")
    pins = ["transformers==4.42.4", "peft==0.15.2", "accelerate==0.31.0", "setuptools==80.9.0"]
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "-p", python, "--overrides", "overrides.txt"]
    subprocess.run([*install, *pins], check=True, cwd=tmp_path / "venv")
    job = ["--python", python, *settings(framework="transformers", peft="lora")]
    assert report(*job)["verdict"] == "broken"
    answer = json.loads(run("fix", *job, "--apply", "--yes", "--format", "json").stdout)
    assert (answer["plan"]["outcome"], answer["verdict"]) == ("applied", "ready")
    assert {probe["name"]: probe["status"] for probe in answer["probes"]}["job"] == "passed"
    assert answer["environment"]["packages"]["torch"] == report("--no-probes")["environment"]["packages"]["torch"]
