"""Commands that would install packages, start a container or go to another machine do none of that."""

import pytest

from tests.support.cli import finding, problems
from tests.support.dry_runs import dry_run, write
from tests.support.launches import attempt, changed, said


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    write(folder, "pyproject.toml", "")
    write(folder, ".env", "LEVEL='3'\n")
    write(
        folder,
        "job.sh",
        """\
        set -e
        pip install --no-index ./gone
        python -m pip uninstall -y gone
        conda env create -f gone.yml
        uv pip install --no-index ./gone
        sudo apt-get install gone
        docker pull gone
        uv run --env-file .env say.py uv LEVEL
        conda run -n base python train.py
        python -m envdoctor run --no-probes -- python say.py checked
        """,
    )
    return attempt(folder, "bash", "job.sh")


def test_each_install_is_skipped_and_named(done):
    skipped = ["pip install", "pip uninstall", "conda env create", "uv pip install", "sudo apt-get install"]
    assert changed(done, "packages")[:6] == [f"{command} is skipped" for command in [*skipped, "docker pull"]]
    assert len(done.record.gaps) == len(skipped)
    assert done.status == 0


def test_only_the_command_that_installs_nothing_is_real(done):
    assert said(done, "real") == ["conda run -n base python train.py"]


def test_uv_run_starts_the_script_without_syncing(done):
    assert said(done, "uv") == ["3"]


def test_the_jobs_own_use_of_envdoctor_only_starts_its_command(done):
    assert said(done, "checked") == ["True"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("docker run --gpus all image python train.py", "docker starts a container"),
        ("srun --container-image=image.sqsh python train.py", "--container-image starts a container"),
        ("ssh -p 22 me@node.invalid python train.py", "ssh runs a command on another machine"),
        ("pdsh -w a.invalid,b.invalid python train.py", "pdsh runs a command on another machine"),
        ("kubectl apply -f job.yaml", "kubectl acts on other machines"),
    ],
)
def test_a_job_that_leaves_the_environment_stops_the_dry_run(tmp_path, line, reason):
    done = attempt(tmp_path, line)
    assert done.record.stopped.startswith(reason)
    assert said(done, "real") == []


def test_what_would_change_no_package_casts_no_doubt(tmp_path):
    write(tmp_path, "needs.txt", "pytest>=1  # a comment\n\nPyYAML\n")
    done = attempt(tmp_path, "module load cuda/12.4 && pip install -q --no-index -r needs.txt msgspec")
    assert (changed(done, "packages"), done.record.gaps, done.status) == ([], {}, 0)


def test_another_release_of_an_installed_package_is_a_change(tmp_path):
    assert changed(attempt(tmp_path, "pip", "install", "--no-index", "pytest<1"), "packages") != []


@pytest.mark.slow
def test_a_package_that_a_skipped_install_would_bring_is_no_error(tmp_path):
    write(tmp_path, "train.py", "import importlib\nimportlib.import_module('brought' + '_along')\n")
    answer = dry_run(tmp_path, "pip install --no-index ./brought-along && python train.py")
    assert "error" not in problems(answer).values()
    assert "pip install is skipped" in finding(answer, "dry-run-inconclusive")["evidence"][-1]
