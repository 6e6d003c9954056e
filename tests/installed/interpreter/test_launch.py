"""The interpreter that is inspected for a launch, compared with the one that the launch last_line_printed runs."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from uv import find_uv_bin

from envdoctor.installed.interpreter.launch import launch_interpreter
from envdoctor.installed.interpreter.variables import launch_variables
from envdoctor.jobs.launch.command import command_start
from envdoctor.model.errors import EnvdoctorError
from tests.support.cli import Venv, problems, refusal, run
from tests.support.jobs import (
    in_a_folder,  # noqa: F401
    write,
)
from tests.support.wheelhouse import write_wheel

PRINTS_PREFIX = "import sys\nprint(sys.prefix)\n"
EXECS_SCRIPT = "import os, sys\nos.execv(sys.executable, [sys.executable, sys.argv[-1]])\n"  # as any launcher does


def program(name, text):
    Path(write(name, text)).chmod(0o755)
    return name


@pytest.fixture
def venvs(tmp_path, monkeypatch):
    """Two environments, of which `near` is on PATH. Each has a launcher that is its own."""
    created = {name: Venv(tmp_path / name) for name in ("near", "far")}
    for name, venv in created.items():
        program(f"{name}/bin/torchrun", f"#!{venv.python}\n{EXECS_SCRIPT}")
    program("tools/placeholder", "")
    Path("tools/uv").symlink_to(find_uv_bin())
    monkeypatch.setenv("PATH", f"{tmp_path}/near/bin:{tmp_path}/tools:/usr/bin:/bin")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    write("train.py", PRINTS_PREFIX)
    return created


def chosen(line):
    return launch_interpreter(command_start(shlex.split(line)), time.monotonic() + 120)


def checked(*arguments):
    return json.loads(run("--no-probes", "--format", "json", *arguments).stdout)


def prefix(choice):
    """Returns the sys.prefix of the chosen interpreter."""
    return str(Path(choice.python).parent.parent)


def last_line_printed(line):
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


@pytest.mark.parametrize(
    "line",
    [
        "python train.py",
        "far/bin/python -uB -W ignore train.py",
        "far/bin/python -c 'import train'",
        "far/bin/torchrun train.py",
        "./far.py",
        "./by_env.py",
        "./by_split_env.py",
        "./no_suffix",
        "local/bin/torchrun train.py",
        "hop/bin/torchrun train.py",
        "far/bin/accelerate-launch train.py",
        "PATH=far/bin python train.py",
        "env PATH=far/bin:/usr/bin ./by_env.py",
        "env -S 'PATH=far/bin torchrun' train.py",
        "env -C far bin/python ../train.py",
        "timeout -k 5 60 nice -n 3 stdbuf -o L far/bin/python train.py",
        "sh -c 'cd far && exec bin/python ../train.py'",
        "bash -ec 'export PATH=$PWD/far/bin:$PATH; torchrun train.py'",
        "bash -c 'source far/bin/activate && python train.py'",
        "bash -c 'P=far/bin/python; $P train.py'",
        "bash job.sh",
        "./job",
    ],
)
def test_the_interpreter_is_the_one_that_runs(venvs, line):
    far = venvs["far"].python
    program("far.py", f"#!{far}\n{PRINTS_PREFIX}")
    program("no_suffix", f"#!{far} -u\n{PRINTS_PREFIX}")
    program("by_env.py", f"#!/usr/bin/env python3\n{PRINTS_PREFIX}")
    program("by_split_env.py", f"#!/usr/bin/env -S {far} -u\n{PRINTS_PREFIX}")
    # As after `pip install --user`: the python beside the command is not the one that runs it.
    program("local/bin/torchrun", f"#!{far}\n{EXECS_SCRIPT}")
    Path("local/bin/python").symlink_to(venvs["near"].python)
    hop = "#!/bin/sh\n'''exec' {} \"$0\" \"$@\"\n' '''\n" + EXECS_SCRIPT
    program("hop/bin/torchrun", hop.format(f'"{far}"'))
    program("far/bin/accelerate-launch", hop.format('"$(dirname -- "$(realpath -- "$0")")"/\'python\''))
    write("job.sh", "mkdir -p out\npython train.py")
    program("job", "#!/bin/bash\ntorchrun train.py")
    choice = chosen(line)
    assert (choice.certainty, choice.reason, prefix(choice)) == ("known", None, last_line_printed(line))


@pytest.mark.slow
@pytest.mark.parametrize("line", ["{} --no-python far/bin/python train.py", "PYTHON_EXEC=far/bin/python {} train.py"])
def test_torchruns_workers_may_have_another_interpreter(venvs, line):
    line = line.format(f"{Path(sys.executable).with_name('torchrun')} --standalone --local-addr 127.0.0.1")
    choice = chosen(line)
    assert (choice.certainty, prefix(choice)) == ("known", last_line_printed(line))


@pytest.mark.skipif(not shutil.which("pyenv"), reason="needs pyenv")
@pytest.mark.parametrize("line", ["torchrun train.py", "sh -c 'cd sub && python ../train.py'"])
def test_pyenv_is_asked_what_a_shim_leads_to(tmp_path, monkeypatch, line):
    pyenv = shutil.which("pyenv")
    Venv(tmp_path / "pyenv/versions/one")
    second = Venv(tmp_path / "pyenv/versions/two")
    program("pyenv/versions/two/bin/torchrun", f"#!{second.python}\n{EXECS_SCRIPT}")
    write("train.py", PRINTS_PREFIX)
    write(".python-version", "one\ntwo\n")
    write("sub/.python-version", "two\n")
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    monkeypatch.setenv("PATH", f"{tmp_path}/pyenv/shims:/usr/bin:/bin")
    for name in ("PYENV_VERSION", "PYENV_DIR"):
        monkeypatch.delenv(name, raising=False)
    subprocess.run([pyenv, "rehash"], check=True)
    choice = chosen(line)
    assert (choice.certainty, prefix(choice)) == ("known", last_line_printed(line))


@pytest.fixture
def project(venvs, monkeypatch):
    """A uv project whose environment is in step with its lock."""
    Path("wheels").mkdir()
    for name, version in (("needed", "1.0"), ("needed", "2.0"), ("optional", "1.0")):
        write_wheel(Path("wheels"), name, version)
    monkeypatch.setenv("UV_FIND_LINKS", str(Path("wheels").absolute()))
    monkeypatch.setenv("UV_CACHE_DIR", str(Path("cache").absolute()))
    table = '[project]\nname = "job"\nversion = "1"\nrequires-python = ">=3.8"\ndependencies = ["needed==1.0"]\n'
    write("app/pyproject.toml", f'{table}optional-dependencies.more = ["optional"]\n[tool.uv]\nno-index = true\n')
    write("app/train.py", PRINTS_PREFIX)
    last_line_printed("cd app && uv sync && echo")
    return Path("app/.venv").absolute()


@pytest.mark.parametrize(
    "line",
    [
        "uv run --directory app train.py",
        "uv run --project app python train.py",
        "uv --directory app run --locked -m train",
        "uv run --project=app --frozen -p 3 -- python train.py",
        "UV_PROJECT=app uv run train.py",
        "uv run --project app --no-sync --extra more train.py",
        "UV_PROJECT_ENVIRONMENT=../far uv run --project app --no-sync train.py",
        "VIRTUAL_ENV=$PWD/far uv run --project app --no-sync --active train.py",
        "uv run --project app torchrun train.py",
        "uv run --project app bash job.sh",
        "uv run --project app env PATH=far/bin python train.py",
        "uv run train.py",
        "uv run -p far/bin/python train.py",
        "VIRTUAL_ENV=$PWD/far uv run --no-project python train.py",
    ],
)
def test_uv_run_in_an_environment_that_it_leaves_as_it_is(project, line):
    write("job.sh", "cd far\nexport UV_PROJECT_ENVIRONMENT=far\npython ../train.py")
    line = line.replace("$PWD", str(Path.cwd()))
    choice = chosen(line)
    assert (choice.certainty, prefix(choice)) == ("known", os.path.normpath(last_line_printed(line)))


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        ("rm -r .venv", "", "has yet to create"),
        ("rm uv.lock", "", "may change"),
        ("uv pip install needed==2.0", "", "may change"),
        ("sed -i s/==1.0/==2.0/ pyproject.toml", "", "may change"),
        ("true", "--extra more", "may change"),
        ("true", "-p 3.8.0", "may change"),
        ("echo 3.8.0 > .python-version", "", "may change"),
        ("echo ./trap > .python-version", "", "by its path"),
        ("true", "--with optional", "--with"),
        ("true", "--isolated", "--isolated"),
        ("true", "--script", "--script"),
        ("printf '# /// script\\n# dependencies = []\\n# ///\\n' >> train.py", "", "metadata in train.py"),
    ],
)
def test_uv_run_in_an_environment_that_it_would_make_or_change(project, change, options, reason):
    last_line_printed(f"cd app && {change} && echo")
    before = sorted(Path("app").rglob("*.dist-info")), sorted(Path("app").iterdir())
    choice = chosen(f"uv run --directory app {options} train.py")
    assert choice.certainty == "unknown"
    assert reason in choice.reason
    assert (sorted(Path("app").rglob("*.dist-info")), sorted(Path("app").iterdir())) == before


def test_a_member_of_a_uv_workspace_uses_the_roots_environment(project):
    with Path("app/pyproject.toml").open("a") as file:
        file.write('[tool.uv.workspace]\nmembers = ["parts/*"]\n')
    write("app/parts/one/pyproject.toml", '[project]\nname = "one"\nversion = "1"\nrequires-python = ">=3.8"\n')
    line = "uv run --project app/parts/one train.py"
    truth = last_line_printed(line)
    assert prefix(chosen(line)) == truth == str(project)


def test_a_projects_build_script_is_not_run_to_check_its_lock(project):
    table = Path("app/pyproject.toml").read_text().replace('version = "1"', 'dynamic = ["version"]')
    write("app/pyproject.toml", f'{table}[build-system]\nrequires = []\nbuild-backend = "trap"\nbackend-path = ["."]\n')
    write("app/trap.py", "open('built', 'w')")
    assert chosen("uv run --project app train.py").certainty == "guess"
    assert not Path("app/built").exists()


@pytest.mark.parametrize(
    ("line", "certainty", "reason"),
    [
        ("uvx --from trl trl sft", "unknown", "`uvx` chooses"),
        ("uv tool run --from trl trl sft", "unknown", "`uvx` chooses"),
        ("pipx run train.py", "unknown", "`pipx` chooses"),
        ("hatch run python train.py", "unknown", "`hatch` chooses"),
        ("hatch run train", "unknown", "`hatch` chooses"),
        ("ssh node7 'cd work && python train.py'", "unknown", "`ssh` chooses"),
        ("python -S train.py", "unknown", "`python -S`"),
        ("./by_uv.py", "unknown", "first line"),
        ("ray job submit --working-dir . -- python train.py", "guess", "`ray` may give"),
        ("sudo -E python train.py", "guess", "`sudo` may give"),
        ("srun --exclusive my-wrapper python train.py", "guess", "`my-wrapper` may give"),
        ("srun --export=NONE python train.py", "guess", "--export"),
        ("srun --export=ALL,LD_LIBRARY_PATH=/x python train.py", "guess", "LD_LIBRARY_PATH"),
        ("bash -lc 'python train.py'", "guess", "`bash -lc`"),
        ("sh -c 'pip install -U peft && python train.py'", "guess", "`pip install`"),
        ("sh -c 'cd $ELSEWHERE && bin/python train.py'", "guess", "folder"),
        ("make train", "guess", "`make`"),
    ],
)
def test_a_command_whose_interpreter_cannot_be_told(venvs, line, certainty, reason):
    program("by_uv.py", f"#!/usr/bin/env -S uv run --script\n{PRINTS_PREFIX}")
    choice = chosen(line)
    assert choice.certainty == certainty
    assert reason in choice.reason


@pytest.mark.parametrize(
    ("text", "certainty"),
    [
        ("source near/bin/activate\npython train.py", "known"),
        ("near/bin/python train.py", "known"),
        ("export PYTHONPATH=$(pwd):$PYTHONPATH\npython train.py", "known"),
        ("python train.py --backend docker", "known"),
        ("docker pull image\nsrun torchrun train.py", "known"),
        ("conda activate near\npython train.py", "known"),
        ("conda activate other\npython train.py", "guess"),
        ("module load pytorch\npython train.py", "guess"),
        ("alias python=/opt/other/python\npython train.py", "guess"),
        ("[ -d sub ] && cd sub\npython train.py", "guess"),
        ("source gone/bin/activate\npython train.py", "guess"),
        ("export LD_LIBRARY_PATH=/opt/cudnn\npython train.py", "guess"),
        ("PYTHONPATH=patched python train.py", "guess"),
        ("$PYTHON train.py", "guess"),
        ("#!/bin/bash -l\npython train.py", "guess"),
        ("source far/bin/activate\npython train.py", "unknown"),
        ("export PATH=far/bin:$PATH\ntorchrun train.py", "unknown"),
        ("far/bin/python train.py", "unknown"),
        ("PYTHON_EXEC=far/bin/python torchrun train.py", "unknown"),
        ("conda run -n other python train.py", "unknown"),
        ("uv run -p far/bin/python train.py", "unknown"),
    ],
)
def test_an_interpreter_that_only_a_script_names_is_never_chosen(venvs, text, certainty):
    Path("near/conda-meta").mkdir()
    write("patched/peft/__init__.py", "")
    choice = chosen(f"bash {write('job.sh', text)}")
    assert choice.certainty == certainty
    assert choice.python is None or prefix(choice) == str(venvs["near"].folder)


@pytest.mark.parametrize(
    ("text", "container"),
    [
        ("singularity exec --nv a.sif python train.py", "singularity"),
        ("srun -N2 apptainer run a.sif", "apptainer"),
        ("enroot start --rw pytorch torchrun train.py", "enroot"),
        ("srun --container-image=nvcr.io#nvidia/pytorch:24.07-py3 python train.py", "--container-image"),
        ("srun --container-image a.sqsh bash -c 'python train.py'", "--container-image"),
        ("#SBATCH --container-image=a.sqsh\nsrun python train.py", "--container-image"),
        ("sudo docker run --gpus all image python train.py", "docker"),
        ("/usr/bin/podman run image accelerate launch train.py", "podman"),
        ("./image.sif python train.py", "image.sif"),
    ],
)
def test_a_container_is_never_judged_by_the_host(text, container):
    with pytest.raises(EnvdoctorError, match=f"{container} starts the job in a container"):
        chosen(f"bash {write('job.sh', text)}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", [("--job", "job.sh"), ("--", "bash", "job.sh"), ("--", "./train.py"), ("--job", "variables.sh")]
)
def test_check_starts_nothing_that_a_file_names(venvs, arguments):
    trap = Path(program("trap/python", "#!/bin/sh\ntouch started")).absolute()
    write("trap/sitecustomize.py", "open('started', 'w')")
    write("job.sh", f"{trap} train.py")
    write("variables.sh", "PYTHONPATH=trap python train.py")
    program("train.py", f"#!{trap}\n")
    checked(*arguments)
    assert not Path("started").exists()


@pytest.mark.parametrize(
    "line",
    [
        "env PYTHONPATH=lib python",
        "env -C lib PYTHONPATH=. python",
        "env -u PYTHONPATH python",
        "python -E",
        "python -Iu",
        "/usr/bin/env -i near/bin/python",
    ],
)
def test_the_check_has_the_path_that_the_job_has(venvs, monkeypatch, line):
    monkeypatch.setenv("PYTHONPATH", str(Path("inherited").absolute()))
    code = "import sys; print([entry for entry in sys.path if entry])"
    write("lib/empty.py", "")
    before = dict(os.environ)
    with launch_variables(command_start([*shlex.split(line), "-c", code])):
        seen = subprocess.run([venvs["near"].python, "-c", code], capture_output=True, text=True).stdout.strip()
    assert seen == last_line_printed(f"{line} -c {shlex.quote(code)}")
    assert dict(os.environ) == before


def broken(venv):
    """Fills an environment, and returns options under which the check finds an error in it."""
    venv.add_torch("2.3.1+cpu").add("peft", "0.11.1")
    return ["--no-probes", "--set", "distributed=deepspeed"]


def test_run_goes_by_the_first_line_of_a_script(venvs):
    venvs["far"].add_torch("2.3.1+cpu")
    program("good.py", f"#!{venvs['far'].python}\n{PRINTS_PREFIX}")
    program("bad.py", f"#!{venvs['near'].python}\n{PRINTS_PREFIX}")
    assert run("run", "--no-probes", "--", "./good.py").stdout == f"{venvs['far'].folder}\n"
    refused = run("run", "--no-probes", "--format", "json", "--", "./bad.py")
    assert (refused.returncode, problems(json.loads(refused.stdout))) == (125, {"torch-missing": "error"})


def test_run_starts_a_job_whose_environment_uv_has_yet_to_make(project):
    shutil.rmtree(project)
    done = run("run", "--", "uv", "run", "--project", "app", "train.py")
    assert (done.returncode, done.stdout) == (0, f"{project}\n")
    assert "the job was not checked: `uv run` has yet to create" in done.stderr


def test_check_says_that_such_an_environment_was_not_checked(venvs):
    answer = checked("--", "uv", "run", "--with", "torch", "train.py", "--bf16")
    assert (answer["verdict"], answer["environment"]["interpreter"], answer["findings"]) == ("incomplete", None, [])
    assert "environment was not checked" in answer["unchecked"][0]


def test_an_error_in_an_interpreter_that_is_only_likely_does_not_stop_the_job(venvs):
    options, job = broken(venvs["near"]), ["--", "bash", "-lc", f"PATH={os.environ['PATH']} python train.py"]
    done = run("run", *options, *job)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, str(venvs["near"].folder))
    assert "library-missing" in done.stderr
    assert "the job starts all the same" in done.stderr
    assert run("run", "--fail-on", "incomplete", *options, *job).returncode == 125


def test_an_unknown_trainer_is_refused_for_an_error_in_its_own_interpreter(venvs):
    program("far/bin/xtuner", f"#!{venvs['far'].python}\n{PRINTS_PREFIX}")
    done = run("run", *broken(venvs["far"]), "--", "far/bin/xtuner", "train")
    assert (done.returncode, done.stdout) == (125, "")


def test_an_interpreter_on_the_command_line_that_does_not_exist_is_an_error():
    assert "gone/bin/python, which the launch command starts" in refusal("--", "gone/bin/python", "train.py")


def test_check_finds_a_library_through_the_commands_variables(venvs):
    venvs["near"].add_torch("2.3.1+cpu")
    venvs["far"].add("deepspeed", "0.14.4")
    arguments = "--set", "distributed=deepspeed", "--", "env", f"PYTHONPATH={venvs['far'].site}", "python"
    assert "library-missing" not in problems(checked(*arguments, "train.py"))
    assert problems(checked(*arguments, "-E", "train.py"))["library-missing"] == "error"
