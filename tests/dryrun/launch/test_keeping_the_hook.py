"""The hook and the stand-ins outlast what a job does to its variables, and a Python without the hook is stopped."""

import sys

import pytest

from tests.support.dry_runs import write
from tests.support.launches import attempt, said

SHELL_LINES = {
    "exported": "(export PYTHONPATH=.; python say.py exported)",
    "unset": "(unset PYTHONPATH; python say.py unset)",
    "prefix": 'A="x y" PYTHONPATH=src python say.py prefix | cat',
    "by-variable": 'PYTHONPATH=$(echo a b) "$PY" say.py by-variable',
    "by-array": 'words=("$PY" -I say.py); "${words[@]}" by-array',
    "in-function": "run() { PYTHONPATH=src nohup python say.py in-function; }; run",
    "handed-on": 'hand() { "$@"; }; hand env PYTHONPATH=src python say.py handed-on',
    "activated": '(. "${PY%/*}/activate"; export PYTHONPATH=.; python say.py activated)',
    "emptied": 'env -i "$PY" say.py emptied',
    "replaced": "(PYTHONPATH=src exec python say.py replaced)",
    "sh-script": "./plain.sh sh-script",
    "login": "HOME=$PWD bash -l login.sh",
    "background": "PYTHONPATH=src python say.py background & wait $!",
}
PYTHON_LINES = {
    "own-env": "subprocess.run([sys.executable, 'say.py', 'own-env'], env={})",
    "isolated": "subprocess.run([sys.executable, '-I', 'say.py', 'isolated'])",
    "shell": "subprocess.run('PYTHONPATH=src python say.py shell', shell=True)",
    "system": "os.system('PYTHONPATH=src python say.py system')",
    "environ": "os.environ['PYTHONPATH'] = 'src'; os.spawnv(os.P_WAIT, sys.executable, [sys.executable, 'say.py', 'environ'])",  # noqa: E501
    "execve": "os.execve(sys.executable, [sys.executable, 'say.py', 'execve'], {})",
}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    write(folder, "plain.sh", '#!/bin/sh\nexport PYTHONPATH=.\npython say.py "$1"\n').chmod(0o755)
    write(folder, ".bash_profile", "export BASH_ENV=/dev/null\n")
    write(folder, "login.sh", 'export PYTHONPATH=.\n"$PY" say.py login\n')
    write(folder, "site.sh", "site_function() { echo '@site yes'; }\n")
    missing = "try: subprocess.run(['./gone.sh'])\nexcept FileNotFoundError: print('@missing raised')\n"
    write(folder, "parent.py", "import os, subprocess, sys\n" + missing + "\n".join(PYTHON_LINES.values()))
    others = """
        PYTHONPATH=src python say.py kept PYTHONPATH
        (export PATH=$PWD/mocks:$PATH; scancel 1)
        "$PWD/mocks/scancel" 1
        [[ abc =~ (b) ]] && true last && echo "@state $_ ${BASH_REMATCH[1]}"
        false | true || echo "@statuses ${PIPESTATUS[*]} $(type -t python)"
        mapfile -t -n 1 lines < ./plain.sh ; MY_PATH=x pushd mocks >/dev/null; popd >/dev/null
        echo "@options $- $lines"
        site_function
        (set -x; true traced)
        python parent.py
    """
    write(folder, "job.sh", "set -euo pipefail\n" + "\n".join(SHELL_LINES.values()) + others)
    return attempt(folder, "bash", "job.sh", PY=sys.executable, BASH_ENV=str(folder / "site.sh"))


@pytest.mark.parametrize("label", [*SHELL_LINES, *PYTHON_LINES])
def test_the_python_has_the_hook(done, label):
    assert said(done, label) == ["True"], done.output.decode()


def test_the_jobs_own_pythonpath_is_kept(done):
    assert said(done, "kept")[0].endswith("/startup:src")


def test_a_schedulers_command_is_stood_in_for_first_on_path_and_by_its_path(done):
    assert said(done, "real") == []
    assert done.output.count(b"scancel: skipped") == 2


def test_the_shell_behaves_as_it_would_have(done):
    assert said(done, "state") == ["last b"]
    assert said(done, "statuses") == ["1 0 file"]
    assert said(done, "options") == ["ehuBT #!/bin/sh"]
    assert said(done, "site") == ["yes"]
    assert b"+ true traced" in done.output
    assert b"_envdoctor" not in done.output
    assert done.status == 0


def test_a_missing_program_still_raises_in_python(done):
    assert said(done, "missing") == ["raised"]


def test_a_python_that_loads_torch_without_the_hook_is_stopped(tmp_path):
    write(tmp_path, "train.py", "import time, torch\ntime.sleep(300)\n")
    done = attempt(tmp_path, "awk", 'BEGIN { system("python -I train.py") }')
    assert done.ending == "stopped"
    assert done.record.stopped.startswith("`python -I train.py` started without envdoctor's hook")
