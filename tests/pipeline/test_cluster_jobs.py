"""What a check makes of a cluster's containers and environment modules."""

import pytest

from envdoctor import EnvdoctorError, check
from tests.support.cli import run


def test_check_refuses_to_judge_a_batch_files_container_by_the_host(tmp_path):
    (tmp_path / "job.sbatch").write_text("srun --container-image=a.sqsh python train.py --bf16\n")
    with pytest.raises(EnvdoctorError, match="--container-image starts the job in a container"):
        check(job=tmp_path / "job.sbatch", no_probes=True)


def test_loaded_modules_are_recorded(venv):
    modules = {"LOADEDMODULES": "gcc/12.2:cuda/12.4"}
    assert venv.report(**modules)["environment"]["modules"] == ["gcc/12.2", "cuda/12.4"]
    assert "Modules    gcc/12.2, cuda/12.4" in run("--python", venv.python, **modules).stdout
