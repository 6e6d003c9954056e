"""Choosing versions, with the real uv and a wheelhouse."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor.fix.candidates import cures_of
from envdoctor.fix.installed_packages import take_stock
from envdoctor.fix.pip_settings import pip_settings
from envdoctor.fix.render import plan_commands
from envdoctor.model.environment import Environment, Gpu, Origin, TorchBuild
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.plan import Plan
from tests.support.cli import refusal, report, run
from tests.support.wheelhouse import Shop, write_wheel


@pytest.fixture
def shop(tmp_path, monkeypatch):
    return Shop(tmp_path, monkeypatch)


def cures(fix, environment=None):
    finding = Finding(id="x", severity="error", certainty="known", title="", explanation="", fixes=(fix,))
    return [cure for _, cure in cures_of(finding, take_stock(environment or Environment(), None, []))]


def test_a_healthy_environment_gets_an_empty_plan(shop):
    answer = report(*shop.arguments)
    assert (answer["status"], answer["plan"]["install"], answer["plan"]["remove"]) == (0, [], [])


def test_the_nearest_releases_and_only_what_must_move(shop):
    shop.install("alpha 1.0 gamma delta torch", "gamma 1.0", "delta 1.0", "user 1.0 gamma<2")
    shop.offer("alpha 1.1", "alpha 1.2 gamma>=2 delta torch>=2 fresh", "alpha 1.3", "delta 2.0", "fresh 1.0")
    shop.offer("gamma 2.0", "gamma 3.0", "user 2.0 gamma", "user 3.0 gamma", "torch 2.9.0")
    shop.rule("old-alpha", {"alpha": "1.0"}, "alpha>=1.2,<1.3")
    plan = shop.plan()
    assert plan.install == ("alpha==1.2", "fresh==1.0", "gamma==2.0", "user==2.0")
    assert [change.why for change in plan.changes[::2]] == [
        ("old-alpha applies [old-alpha]",),
        ("to fit alpha and user",),
    ]


def test_upgrades_come_before_downgrades_and_keep_turns_that_round(shop):
    shop.install("alpha 1.0", "beta 2.0")
    shop.offer("alpha 2.0", "beta 1.0", "beta 1.5")
    shop.rule("pair", {"alpha": "1.0", "beta": "2.0"}, "torch>=2.7", "beta<2", "alpha>=2")
    assert shop.plan().install == ("alpha==2.0",)
    assert shop.plan("Alpha").install == ("beta==1.5",)
    stuck = shop.plan("alpha", "beta", "torch")
    assert not stuck.changes
    assert "alpha>=2: alpha 1.0 stays, because --keep names it" in stuck.conflicts


def test_a_cure_that_raises_a_new_error_is_passed_over(shop):
    shop.install("alpha 1.0")
    shop.offer("alpha 2.0", "alpha 2.1", "alpha 2.2")
    shop.rule("first", {"alpha": "1.0"}, "alpha>=2")
    shop.rule("second", {"alpha": "2.0"}, "alpha>2.0")
    assert shop.plan().install == ("alpha==2.1",)


def test_what_a_new_release_mends_anyway_is_not_mended_twice(shop):
    shop.install("peft 98.0 gamma<2", "gamma 2.0")
    (shop.venv.site / "peft" / "__init__.py").unlink()
    shop.offer("peft 98.0 gamma<2", "peft 99.0 gamma", "gamma 1.0")
    assert shop.plan().install == ("gamma==1.0", "peft==98.0")
    shop.rule("old-peft", {"peft": "98.0"}, "peft>=99")
    plan = shop.plan()
    assert (plan.install, plan.remaining) == (("peft==99.0",), ())


def test_colliding_constraints_are_named_and_torch_is_not_dragged_along(shop):
    shop.install("alpha 1.0")
    shop.offer("alpha 2.0 torch>=2.9", "torch 2.9.0")
    shop.rule("old-alpha", {"alpha": "1.0"}, "alpha>=2")
    plan = shop.plan()
    assert (plan.install, plan.resolved, [each.id for each in plan.remaining]) == ((), True, ["old-alpha"])
    assert "torch>=2.9" in plan.conflicts[0]
    assert "torch 2.6.0+cpu stays" in plan.conflicts[0]


def test_a_required_package_is_not_removed(shop):
    shop.install("alpha 1.0", "user 1.0 alpha")
    shop.rule("any-alpha", {"alpha": "1.0"}, 'remove = ["alpha"]')
    assert shop.plan().conflicts == ("removing alpha: user requires alpha",)


def test_a_vendors_build_and_an_inherited_package_stay(shop):
    shop.install("alpha 1.0+nv24.5")
    (shop.folder / "module" / "beta-1.0.dist-info").mkdir(parents=True)
    (shop.folder / "module" / "beta-1.0.dist-info" / "METADATA").write_text("Name: beta\nVersion: 1.0\n")
    (shop.venv.site / "module.pth").write_text(str(shop.folder / "module"))
    shop.offer("alpha 2.0", "beta 2.0")
    shop.rule("pair", {"alpha": "1.0", "beta": "1.0"}, "alpha>=2", "beta>=2")
    plan = shop.plan()
    assert not plan.changes
    assert ["vendor" in plan.conflicts[0], "inherited" in plan.conflicts[1]] == [True, True]


def test_pips_config_file_gives_the_index_and_the_constraints(shop, monkeypatch):
    shop.install("alpha 1.0")
    wheels = [write_wheel(shop.folder / "index" / "alpha", "alpha", version) for version in ("2.0", "2.1")]
    (wheels[0].parent / "index.html").write_text("".join(f'<a href="{w.name}">{w.name}</a>' for w in wheels))
    (shop.folder / "limits.txt").write_text("alpha!=2.0\n")
    text = f"[global]\r\nindex_url = {shop.folder}/index\r\n[install]\r\nconstraint = {shop.folder}/limits.txt\r\n"
    (shop.folder / "pip.conf").write_text(text, encoding="utf-8-sig")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(shop.folder / "pip.conf"))
    monkeypatch.delenv("PIP_NO_INDEX")
    shop.rule("old-alpha", {"alpha": "1.0"}, "alpha>=2")
    assert shop.plan().install == ("alpha==2.1",)


def test_uvs_own_settings_count_too(shop, monkeypatch):
    shop.install("alpha 1.0")
    write_wheel(shop.folder / "other", "alpha", "2.0")
    monkeypatch.setenv("UV_FIND_LINKS", str(shop.folder / "other"))
    shop.rule("old-alpha", {"alpha": "1.0"}, "alpha>=2")
    assert shop.plan().install == ("alpha==2.0",)


def test_a_broken_pip_config_is_named_but_not_quoted(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text("index-url = https://me:secret@example.org\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    with pytest.raises(EnvdoctorError, match=r"pip\.conf: MissingSectionHeaderError$"):
        pip_settings(None)


@pytest.mark.parametrize("offline", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_with_no_index_in_reach_the_ranges_are_given(shop, monkeypatch, offline):
    if offline:
        monkeypatch.setenv("UV_OFFLINE", "1")
        monkeypatch.delenv("PIP_NO_INDEX")
    shop.install("alpha 1.0")
    shop.rule("old-alpha", {"alpha": "1.0"}, "alpha>=2")
    done = run(*shop.arguments)
    assert done.returncode == 1
    assert f"{shlex.quote(str(shop.venv.python))} -m pip install 'alpha>=2'" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("unresolved:")


@pytest.mark.parametrize("variable", ["UV_CACHE_DIR", "PIP_CONSTRAINT", "UV_CONFIG_FILE"])
def test_a_setting_that_stops_uv_is_not_taken_for_a_conflict(shop, monkeypatch, variable):
    shop.install("alpha 1.0")
    shop.offer("alpha 2.0")
    shop.rule("old-alpha", {"alpha": "1.0"}, "alpha>=2")
    monkeypatch.setenv(variable, str(shop.rules / "old-alpha.toml" / "unusable"))
    plan = shop.plan()
    assert (plan.install, plan.resolved, plan.conflicts) == (("alpha>=2",), False, ())
    assert "unusable" in plan.notes[0]


def test_running_out_of_time_is_not_taken_for_having_no_plan(shop, monkeypatch):
    shop.install("alpha 1.0")
    shop.offer("alpha 2.0")
    shop.rule("old-alpha", {"alpha": "1.0"}, "alpha>=2")
    real = time.monotonic
    with shop.repairing() as repairer:
        monkeypatch.setattr(time, "monotonic", lambda: real() + 10**4)
        plan = repairer.plan(lambda _: None).plan
    assert (plan.install, plan.resolved, "longer --timeout" in plan.notes[0]) == (("alpha>=2",), False, True)


def test_without_uv_the_ranges_are_given_and_nothing_is_tried(shop, monkeypatch):
    shop.install("alpha 1.0")
    shop.rule("old-alpha", {"alpha": "1.0"}, "alpha>=2")
    monkeypatch.setitem(sys.modules, "uv", None)
    monkeypatch.setenv("PATH", str(shop.rules))
    plan = shop.plan()
    assert (plan.install, plan.resolved, "uv is not installed" in plan.notes[0]) == (("alpha>=2",), False, True)
    with pytest.raises(EnvdoctorError, match="uv is not installed"):
        shop.plan(verify=True)


def test_a_temporary_folder_without_room_is_named(shop):
    shop.install("alpha 1.0")
    shop.rule("old-alpha", {"alpha": "1.0"}, "alpha>=2")
    no_file_may_grow = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh"]
    code = f"import tempfile; tempfile.tempdir = {str(shop.temporary)!r}; import envdoctor.__main__"
    done = subprocess.run([*no_file_may_grow, sys.executable, "-c", code, *shop.arguments], capture_output=True)
    assert (done.returncode, list(shop.temporary.iterdir())) == (2, [])
    assert done.stderr.decode().startswith(f"envdoctor: fix has no room in {shop.temporary} ")


def test_a_paste_gets_an_unverified_plan_with_settings_apart(shop):
    shop.offer("alpha 2.0 torch unlisted", "unlisted 1.0")
    shop.rule("old-alpha", {"alpha": "1.0"}, "alpha>=2")
    shop.rule("setting", {"beta": "1.0"}, 'env = { NCCL_P2P_DISABLE = "1" }')
    arguments, paste = ["fix", "--from", "-", "--rules", shop.rules], "alpha==1.0\nbeta==1.0\naccelerate==1.6.0\n"
    plan = report(*arguments, stdin=paste)["plan"]
    assert (plan["install"], plan["verified"], plan["remaining"][0]["id"]) == (["alpha==2.0"], False, "setting")
    text = run(*arguments, "--format", "markdown", stdin=paste).stdout
    assert text.startswith("**envdoctor fix: unverified**")
    assert "| alpha | 1.0 | 2.0 |" in text
    assert "export NCCL_P2P_DISABLE=1" in text
    assert "cannot go with --from" in refusal(*arguments, "--verify", stdin=paste)


def test_a_removal_says_why_the_better_cure_was_not_taken(shop):
    shop.install("alpha 1.0")
    shop.rule("old-alpha", {"alpha": "1.0"}, "alpha>=2", 'remove = ["alpha"]')
    plan = shop.plan()
    assert (plan.remove, plan.conflicts) == (("alpha",), ("alpha>=2: no index or wheelhouse in reach has alpha",))


def test_a_plan_keeps_a_framework_working_that_the_job_does_not_use(shop, monkeypatch):
    """trl 0.19.1 allows transformers 5, and imports a name that it dropped."""
    monkeypatch.chdir(shop.folder)
    shop.offer("transformers 5.0.0", "trl 0.19.1", "trl 0.27.0")
    shop.rule("site-wants-5", {"transformers": "4.57.1"}, "transformers>=5")
    Path("train.py").write_text("import transformers")
    paste = "torch==2.9.0\ntransformers==4.57.1\ntrl==0.19.1\naccelerate==1.12.0\ndatasets==4.0.0"
    plan = report("fix", "--from", "-", "--rules", shop.rules, "--job", "train.py", stdin=paste)["plan"]
    assert sorted(plan["install"]) == ["transformers==5.0.0", "trl==0.27.0"]


def test_a_mistyped_keep_is_refused(shop):
    with pytest.raises(EnvdoctorError, match="Did you mean 'torch'"):
        shop.plan("troch")
    with pytest.raises(EnvdoctorError, match=r"--keep 'torch==2\.6'"):
        shop.plan("torch==2.6")


@pytest.mark.parametrize(
    ("wanted", "driver", "capability", "pins"),
    [
        ("torch>=2.6", "535.104.05", "8.6", "torch==2.6.0+cu124 and torchvision==0.21.0+cu124"),
        ("torch>=2.6", "470.82.01", "8.6", "torch==2.6.0+cu118 and torchvision==0.21.0+cu118"),
        ("torch>=2.4", "570.86.10", "12.0", "torch==2.7.1+cu128 and torchvision==0.22.1+cu128"),
    ],
)
def test_a_new_torch_is_the_build_for_the_driver_and_gpu(wanted, driver, capability, pins):
    packages = {"torch": "2.3.1+cu121", "torchvision": "0.18.1+cu121"}
    gpus, build = (Gpu("GPU", capability),), TorchBuild("cuda", "12.1")
    (cure,) = cures(Fix("", (wanted,)), Environment(packages=packages, driver=driver, gpus=gpus, torch_build=build))
    assert (str(cure), cure.index_url) == (pins, f"https://download.pytorch.org/whl/{pins[-5:]}")


@pytest.mark.parametrize(
    "fix",
    [
        Fix("", install=("--index-url=https://example.org",)),
        Fix("", install=("peft @ https://example.org/peft.whl",)),
        Fix("", install=("peft\n--no-index",)),
        Fix("", remove=("-r/tmp/x",)),
        Fix("", install=("peft",), index_url="https://example.org\n--no-index"),
    ],
)
def test_only_names_and_versions_reach_the_installer(fix):
    assert cures(fix) == []


@given(st.text(st.sampled_from("ab1.-<>=!~,;@[] \n'$"), max_size=12))
def test_whatever_passes_as_a_requirement_is_one_word_and_no_option(text):
    for cure in cures(Fix("", install=(f"peft{text}",))) + cures(Fix("", install=(text,))):
        assert str(cure).split() == [str(cure)]
        assert str(cure)[0].isalnum()


def test_commands_are_in_the_environments_idiom():
    plan, known = (
        Plan(install=("numpy==1.26.4", "peft==0.12.0")),
        {"packages": {"pip": "24"}, "packages_complete": True},
    )
    by_uv = Environment(interpreter="/my env/bin/python", installer="uv", **known)
    by_conda = Environment(interpreter="/conda/bin/python", origins={"numpy": Origin("conda")}, **known)
    assert plan_commands(plan, by_uv) == [
        "uv pip install --python '/my env/bin/python' --no-deps numpy==1.26.4 peft==0.12.0"
    ]
    assert plan_commands(plan, by_conda) == [
        "conda install --prefix /conda numpy==1.26.4",
        "/conda/bin/python -m pip install --no-deps peft==0.12.0",
    ]


def test_replacing_a_git_install_is_said(shop):
    shop.install("alpha 1.0")
    origin = {"url": "https://example.org/alpha", "vcs_info": {"commit_id": "abc123"}}
    (shop.venv.site / "alpha-1.0.dist-info" / "direct_url.json").write_text(json.dumps(origin))
    shop.offer("alpha 2.0")
    shop.rule("old-alpha", {"alpha": "1.0"}, "alpha>=2")
    assert shop.plan().notes == ("This replaces your git install of alpha from https://example.org/alpha at abc123.",)
