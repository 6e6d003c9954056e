"""Batch scripts run here, and no command of a scheduler is ever run."""

import pytest

from envdoctor.dryrun.ending import failure_of
from tests.support.dry_runs import write
from tests.support.launches import attempt, changed, said


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    write(
        folder,
        "job.sbatch",
        """\
        #!/bin/bash
        #SBATCH --job-name "my run"  # a comment
        #SBATCH -N 4 --ntasks-per-node=8 --gres=gpu:a100:8
        #SBATCH -c 12
        #SBATCH --array=3-9:2%2
        set -euo pipefail
        #SBATCH -c 99
        module load cuda/12.4 python/3.11
        echo "@job $SLURM_JOB_NAME, $SLURM_NNODES $SLURM_NTASKS $SLURM_CPUS_PER_TASK $SLURM_GPUS_ON_NODE $MODE $1"
        echo "@array $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_COUNT"
        head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
        ssh -o BatchMode=yes "$head" echo @ssh here
        srun -l --cpu-bind=none python say.py task SLURM_PROCID SLURM_LOCALID SLURM_NTASKS
        srun -N1 -n1 -w "$head" echo @single once
        mpirun -np 16 -x LEVEL=2 --bind-to none sh -c 'echo @mpi $OMPI_COMM_WORLD_RANK $OMPI_COMM_WORLD_SIZE $LEVEL'
        echo "@gpus $(nvidia-smi -L | wc -l) $(nvidia-smi -i 0 --query-gpu=memory.total --format=csv,noheader,nounits)"
        scontrol requeue "$SLURM_JOB_ID"
        sbatch "$0" again
        """,
    )
    write(folder, "job.pbs", '#PBS -l select=2\ncd "$PBS_O_WORKDIR"; echo "@pbs $(cat "$PBS_NODEFILE") $A"\n')
    write(
        folder,
        "submit.sh",
        """\
        id=$(sbatch --parsable --export=ALL,MODE=full job.sbatch first)
        echo "@id $id"
        sbatch --dependency=afterok:$id --wrap 'echo @wrapped $SLURM_JOB_ID'
        qsub -v A=b job.pbs
        echo 'echo @lsf $LSB_JOBID' | bsub -q gpu
        """,
    )
    return attempt(folder, "bash", "submit.sh", simulate_cuda=True)


def test_no_real_command_runs(done):
    assert said(done, "real") == []
    assert failure_of(done) is None, done.output.decode()


def test_the_job_gets_its_header_on_one_node(done):
    assert said(done, "job") == ["my run, 1 2 12 8 full first"]
    assert "the job is told that it has 1 node, not 4" in changed(done, "scheduler")


def test_one_task_of_an_array_runs(done):
    assert said(done, "array") == ["3 4"]


def test_srun_starts_at_most_two_tasks(done):
    assert said(done, "task") == ["0 0 2", "1 1 2"]
    assert said(done, "single") == ["once"]
    assert "srun starts 2 of its 32 tasks" in changed(done, "ranks")


def test_mpirun_starts_two_tasks(done):
    assert said(done, "mpi") == ["0 2 2", "1 2 2"]


def test_a_command_for_the_jobs_node_runs_here(done):
    assert said(done, "ssh") == ["here"]


def test_nvidia_smi_shows_the_simulated_gpus(done):
    assert said(done, "gpus") == ["2 81920"]


def test_the_submitting_script_gets_only_the_id(done):
    assert said(done, "id") == ["1"]


def test_other_ways_to_submit_run_too(done):
    assert said(done, "wrapped") == ["1"]
    assert said(done, "pbs") == ["localhost b"]
    assert said(done, "lsf") == ["1"]


def test_a_job_that_submits_itself_runs_once_and_says_so(done):
    assert any("ran each batch script once" in gap for gap in done.record.gaps)


def test_modules_that_could_not_be_loaded_are_named(done):
    assert changed(done, "packages") == ["the job's environment modules are not loaded"]


@pytest.mark.parametrize("words", [["job.sh"], ["bash", "job.sh"]], ids=" ".join)
def test_a_batch_script_gets_slurms_variables_without_sbatch(tmp_path, words):
    write(tmp_path, "job.sh", "#!/bin/bash\n#SBATCH -n 4\necho @tasks $SLURM_NTASKS\n")
    assert said(attempt(tmp_path, *words), "tasks") == ["2"]


def test_one_gpu_takes_one_task(tmp_path):
    assert said(attempt(tmp_path, "srun", "-n", "4", "echo", "@task", "ran", gpus=1), "task") == ["ran"]


def test_a_failed_batch_job_counts_though_the_submitting_script_goes_on(tmp_path):
    done = attempt(tmp_path, "sbatch --wrap 'cat gone.txt'; true")
    assert "gone.txt" in failure_of(done).failure.message


def test_a_missing_batch_script_is_named(tmp_path):
    assert "Unable to open file gone.sh" in failure_of(attempt(tmp_path, "sbatch", "gone.sh")).failure.message


def test_inside_a_real_rank_the_job_is_alone(tmp_path):
    real = {"RANK": "5", "WORLD_SIZE": "8", "MASTER_ADDR": "localhost", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    real |= {"SLURM_PROCID": "5", "SLURM_NTASKS": "8", "SLURM_JOB_ID": "77", "SLURM_STEP_ID": "0"}
    done = attempt(tmp_path, "python", "say.py", "alone", *real, **real)
    assert said(done, "alone") == ["0 1 127.0.0.1 - 0 1 77 -"]
    assert len(changed(done, "ranks")) == 1
