"""What a job gets in the place of a real model. All the scenarios of a stack share one process."""

import re
import sys
from typing import NamedTuple

import pytest

from tests.support.dry_runs import write_llama
from tests.support.stacks import pins, stack
from tests.support.toy_models import hub, run_job, write_sharded_llama

OLDER_STACKS = {"4.36": "4.36.2 0.7.1 0.25.0", "4.46": "4.46.3 0.13.2 1.1.1", "4.57": "4.57.6 0.17.1 1.10.1"}
LARGE_PARAMETERS = 5_371_596_800


class Job(NamedTuple):
    ran: object
    folder: object
    sent: dict  # by the Hub: bytes by file

    def __getitem__(self, scenario):
        return self.ran.results[scenario]


@pytest.fixture(
    scope="module", params=["newest", *(pytest.param(name, marks=pytest.mark.slow) for name in OLDER_STACKS)]
)
def job(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    python = stack(*pins(*OLDER_STACKS[request.param].split())) if request.param in OLDER_STACKS else sys.executable
    write_llama(folder / "medium", hidden=1024, layers=24)
    write_llama(folder / "hub/large", hidden=4096, layers=32)
    write_llama(folder / "hub/gated")
    write_sharded_llama(folder / "hub/sharded")
    write_sharded_llama(folder / "hub/lost-shard").unlink()
    with hub(folder / "hub") as (address, sent):
        ran = run_job(folder, "everything.py", python=python, HF_ENDPOINT=address, HF_HUB_OFFLINE="0")
    return Job(ran, folder, sent)


class TestLoading:
    def test_only_the_width_of_a_large_model_is_small(self, job):
        kept = {"layers": 32, "vocabulary": 320, "dtype": "torch.bfloat16", "name": "large"}
        assert job["large"].items() >= {"width": 64, **kept}.items()

    def test_the_real_size_is_on_record(self, job):
        assert job["large"]["real"][:2] == [4096, LARGE_PARAMETERS]
        assert job["large"]["real"][2] == pytest.approx(LARGE_PARAMETERS, rel=0.1)

    def test_the_changes_are_reported(self, job):
        assert "large is 64 wide instead of 4,096" in job.ran.changes("width")
        assert "large has random weights" in job.ran.changes("weights")

    @pytest.mark.parametrize("kind", ["inner-sizes", "weights"])
    def test_only_a_small_model_can_be_retried_whole(self, job, kind):
        changes = [change for change in job.ran.of_kind("change") if change["kind"] == kind]
        undoable = {change["detail"].split()[0]: change["undoable"] for change in changes}
        assert (undoable["small"], undoable["large"]) == (True, False)

    def test_each_load_gives_the_same_toy_and_draws_none_of_the_jobs_random_numbers(self, job):
        assert job["same_each_time"] == [True, True]

    def test_a_head_that_the_checkpoint_lacks_is_new(self, job):
        assert job["new_head"] == [["score.weight"], ["score.weight"], 3]

    def test_a_base_model_finds_its_weights_under_the_prefix(self, job):
        assert job["base_model"] == []

    def test_a_head_of_another_size_is_refused_as_in_the_real_job(self, job):
        message, fails_at_real_size = job["other_label_count"]["refused"]
        assert "mismatch" in message
        assert fails_at_real_size

    def test_ignore_mismatched_sizes_replaces_it(self, job):
        assert job["other_label_count"]["ignored"] == 5

    @pytest.mark.parametrize("way", ["zipped", "legacy", "sharded", "variant", "device_map", "config"])
    def test_any_format_gives_a_whole_toy(self, job, way):
        assert job["formats"][way] == [64, 0]

    @pytest.mark.parametrize(
        ("fault", "words"),
        [
            ("no_weights", "no file named"),
            ("truncated", "SafetensorError"),
            ("lost_shard", "model-00001-of-00001.safetensors"),
            ("keyword", "unexpected keyword argument 'lod_in_4bit'"),
        ],
    )
    def test_a_fault_raises_the_librarys_error(self, job, fault, words):
        assert words in job["broken"][fault]

    def test_a_saved_toy_is_reloaded_as_it_is(self, job):
        assert job["saved_and_reloaded"] == [True, True, 256]

    def test_only_a_large_model_is_shrunk_when_built_from_a_config(self, job):
        assert job["from_config"] == [64, 256]

    def test_the_jobs_own_classes_get_toys(self, job):
        assert job["own_classes"] == [[7, 64], [1, 8, 2]]

    def test_remote_code_gets_a_toy(self, job):
        assert job["remote_code"] == ["Remote", 64]

    def test_what_cannot_be_shrunk_runs_at_real_size_or_stops_the_dry_run(self, job):
        assert job["unshrinkable"] == [256, "CannotContinue"]

    def test_bitsandbytes_quantizes_the_toy_whether_or_not_the_checkpoint_is_quantized(self, job):
        if job["quantized"] is None:
            pytest.skip("this stack has no bitsandbytes")
        assert job["quantized"] == [["Linear4bit", 512 * 256, True]] * 2


class TestHub:
    @pytest.mark.parametrize("name", ["large", "sharded", "pickled"])
    def test_a_model_loads_under_its_own_name(self, job, name):
        assert job["from_the_hub"][name] == [f"org/{name}", 64, 0]

    def test_a_snapshot_can_be_loaded(self, job):
        assert job["snapshots"] == [64, 64]

    def test_a_file_that_was_not_downloaded_leaves_the_weights_as_they_are(self, job):
        assert job["single_file"] is True

    def test_only_headers_are_sent(self, job):
        assert max(job.sent.values()) <= 2 * 2**20

    def test_no_weights_enter_the_cache(self, job):
        assert max(path.stat().st_size for path in (job.folder / "huggingface").rglob("*")) < 2**20

    @pytest.mark.parametrize(
        ("fault", "words"),
        [
            ("absent", "not a valid model identifier"),
            ("gated", "gated repo"),
            ("lost_shard", "model-00001-of-00001.safetensors"),
            ("offline", "does not appear to have a file|no attribute 'endswith'"),  # the second is 4.46's to 4.57's
        ],
    )
    def test_an_unavailable_model_raises_the_librarys_error(self, job, fault, words):
        assert re.search(words, job["unavailable"][fault])


class TestRealSizes:
    @pytest.mark.parametrize("head", ["linear", "joined", "normed", "recurrent"])
    def test_a_head_for_the_real_width_takes_the_toys_states(self, job, head):
        assert job["heads"][head] is None

    @pytest.mark.parametrize("head", ["too_wide", "doubled"])
    def test_a_head_for_another_width_fails(self, job, head):
        assert "shapes cannot be multiplied" in job["heads"][head][0]

    def test_it_fails_with_the_real_sizes_and_needs_no_retry(self, job):
        assert job["heads"]["too_wide"] == [
            "RuntimeError: mat1 and mat2 shapes cannot be multiplied (8x256 and 300x1)",
            True,
        ]

    def test_a_head_for_another_of_the_models_sizes_is_left_to_a_retry(self, job):
        assert job["heads"]["doubled"][1] is False  # 512 is the size of its feed-forward layers

    def test_a_state_dict_is_cut_down(self, job):
        assert job["state_dicts"]["value"] == 0.5

    @pytest.mark.parametrize("way", ["peft", "load_adapter", "by_name"])
    def test_an_adapter_is_cut_down(self, job, way):
        assert job["adapters"][way] == 0.5

    @pytest.mark.parametrize("saved", ["state_dicts", "adapters"])
    def test_what_would_not_fit_the_real_model_fails(self, job, saved):
        message, fails_at_real_size = job[saved]["wrong"]
        assert "size mismatch" in message
        assert fails_at_real_size

    def test_a_lazy_layer_takes_any_size(self, job):
        assert job["lazy_layer"] == [2, 3]

    def test_an_optimizer_resumes_with_its_saved_settings(self, job):
        assert job["optimizer_state"] == 0.25

    def test_an_adapters_real_size_is_known(self, job):
        assert job["size_of_an_adapter"] == 4 * 64 * (256 + 512)

    def test_added_tokens_count_in_the_real_size(self, job):
        assert job["resized"] == [330, 256]


class TestGeneration:
    @pytest.mark.parametrize("way", ["greedy", "beams", "at_least"])
    def test_it_stops_after_a_few_tokens(self, job, way):
        assert job["new_tokens"][way] in (4, 5)  # an older beam search appends the end of sequence

    def test_the_tokens_are_the_tokenizers_and_not_special(self, job):
        assert job["sampled_ids"][0] >= 4
        assert job["sampled_ids"][1] < 100

    def test_its_arguments_are_still_validated(self, job):
        assert "max_new_tokenz" in job["bad_argument"]

    def test_a_pipeline_generates_text(self, job):
        assert 2 < job["through_a_pipeline"] <= 6

    def test_the_stages_are_reported(self, job):
        assert {stage["name"] for stage in job.ran.of_kind("stage")} >= {"load", "generate", "merge"}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("width", [256, 512, True]),
        ("width_of_large", [1024, 128, True]),
        ("inner-sizes", [256, 512, True]),
        ("weights", [256, 512, False]),  # the checkpoint holds zeros
        ("generation", 20),
    ],
)
def test_a_retry_undoes_its_change(job, kind, expected):
    assert job["without"][kind] == expected
