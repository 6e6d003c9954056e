"""`envdoctor run` in a job of a real Slurm."""

import pytest

from tests.support.cli import COMMAND, wait_until
from tests.support.slurm import quoted


@pytest.mark.slow
def test_on_slurm_run_passes_a_warning_signal_on_once(slurm, tmp_path):
    (tmp_path / "freeze.txt").write_text("torch==2.5.1\n")
    job = "trap 'echo saving; done=1' USR1; echo up; until [ $done ]; do sleep 0.1; done; sleep 1; exit 3"
    command = quoted(*COMMAND, "run", "--from", tmp_path / "freeze.txt", "--", "sh", "-c", job)
    for script, scope in ((f"exec {command}", ["--batch"]), (f"srun {command}", [])):
        number = slurm.submit(script)
        wait_until(lambda number=number: "up\n" in slurm.output(number))
        slurm.command("scancel", "--signal=USR1", *scope, number)
        wait_until(lambda number=number: slurm.job(number)["JobState"] == "FAILED")
        assert slurm.job(number)["ExitCode"] == "3:0"
        assert slurm.output(number).count("saving\n") == 1
