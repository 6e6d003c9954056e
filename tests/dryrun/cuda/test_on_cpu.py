"""What the dry run does for any job on a CPU: 16-bit arithmetic, torch.compile and threads."""

import pytest

from tests.support.simulated_cuda import JOBS, run_job


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return run_job(tmp_path_factory.mktemp("job"), JOBS / "on_cpu.py", simulate_cuda=False)


@pytest.mark.parametrize("operation", ["linear", "batched", "convolution", "attention"])
class TestSixteenBits:
    @pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
    def test_results_and_gradients_are_fp32s_in_the_operands_dtype(self, job, operation, dtype):
        assert job.results["equals_rounded_fp32"][f"{operation} torch.{dtype}"]

    def test_mixed_dtypes_still_raise(self, job, operation):
        assert job.results["mixed_dtypes_raise"][operation]


def test_attention_follows_autocast_in_inference_mode(job):
    assert job.results["attention_without_autograd"] == "torch.bfloat16"


def test_a_job_gets_few_threads(job):
    assert job.results["threads"] == 4


def test_a_compiled_model_keeps_its_wrapper(job):
    assert job.results["compiled_keys"] == ["_orig_mod.weight"]


def test_nothing_is_traced_and_the_report_says_so(job):
    assert job.results["is_traced"] is False
    assert job.changes("kernels") == {"torch.compile compiles nothing, and the code runs eagerly"}


def test_torch_still_checks_the_compile_mode(job):
    assert job.results["unknown_compile_mode"].startswith("RuntimeError: Unrecognized mode=fastest")


def test_a_failure_says_that_the_job_asked_for_a_gpu(job):
    assert job.of_kind("failure")[0]["asked_for_cuda"]
    assert job.changes("cuda") == set()


def test_a_librarys_question_is_not_the_jobs(tmp_path):
    job = run_job(tmp_path, "-c", "import torch; torch.cuda.amp.GradScaler(); 1 / 0", simulate_cuda=False)
    assert "asked_for_cuda" not in job.of_kind("failure")[0]
