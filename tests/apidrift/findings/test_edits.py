"""A rejected keyword, setting or flag gets advice on what to write, and is an error only if the job will fail."""

import pytest

NEW = "transformers==5.27.1 trl==1.20.0 peft==0.22.0"


def keyword_advice(report):
    return [
        (finding.severity, finding.fixes[0].summary) for finding in report.findings if finding.id == "keyword-unknown"
    ]


def assert_advice(found, severity, advice):
    """Asserts that there is one finding, whose first fix starts with the advice. With no advice, that there is none."""
    if advice is None:
        assert found == []
    else:
        assert [(level, summary[: len(advice)]) for level, summary in found] == [(severity, advice)]


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("Args(group_by_length=True)", 'Write train_sampling_strategy="group_by_length"'),
        ("Auto.from_pretrained('a', load_in_8bit=True)", "Write quantization_config=BitsAndBytesConfig(load_in_8bit"),
        ("Auto.from_pretrained('a', use_flash_attention_2=True)", 'Write attn_implementation="flash_attention_2"'),
        ("Auto.from_pretrained('a', use_auth_token=True)", "Write token= in place of use_auth_token="),
        ("Args(learning_rte=1)", "Write learning_rate= in place of learning_rte="),
        ("Args(evaluation_stratgy='no')", "Write eval_strategy= in place of evaluation_stratgy="),
        ("Args(my_own=1)", "Remove my_own="),
        ("Args(save_safetensors=True)", "Remove save_safetensors="),
        ("peft.LoraConfig(lora_aplha=1)", "Write lora_alpha= in place of lora_aplha="),
        ("trl.SFTConfig(learning_rte=1)", "Write learning_rate= in place of learning_rte="),
        ("transformers.LlamaConfig(my_own=1)", None),
        ("Auto.from_pretrained('a', my_own=1)", None),
        ("@dataclass\nclass Mine(Args):\n my_own: int = 0\nMine(my_own=1)", None),
        ("class Mine(Trainer):\n def __init__(self, my_own): pass\nMine(my_own=1)", None),
    ],
)  # fmt: skip
def test_a_refused_keyword_gets_what_to_write(check, tmp_path, code, advice):
    text = "import peft, transformers, trl\nfrom dataclasses import dataclass\n"
    text += "from transformers import AutoModel as Auto, Trainer, TrainingArguments as Args\nTrainer()\n"
    (tmp_path / "train.py").write_text(text + code)
    found = keyword_advice(check(NEW, job=tmp_path / "train.py"))
    assert_advice(found, "error", advice)


@pytest.mark.parametrize(
    ("callee", "keyword", "advice"),
    [
        ("TrainingArguments", "evaluation_stratgy", "Write eval_strategy= in place of evaluation_stratgy="),
        ("LlamaForCausalLM", "use_auth_token", "Write token= in place of use_auth_token="),
    ],
)
def test_a_refused_keyword_in_a_log(check, callee, keyword, advice):
    log = f"TypeError: {callee}.__init__() got an unexpected keyword argument '{keyword}'"
    assert keyword_advice(check(NEW, log)) == [("error", advice)]


@pytest.mark.parametrize(
    ("packages", "command", "line", "severity", "advice"),
    [
        (NEW, "sft", "torch_dtype: bfloat16", "error", "Write dtype in place of torch_dtype in"),
        (NEW, "dpo", "warmup_ratio: 0.1", "error", "Write warmup_steps in"),
        (NEW, "sft", "max_seq_length: 8", "error", "Write max_length in"),
        (NEW, "sft", "lora_aplha: 8", "error", "Write lora_alpha in"),
        (NEW, "sft --max_seq_length 8", "", "error", "Write --max_length in"),
        (NEW, "sft --use_liger true", "", "warning", "Write --use_liger_kernel in"),  # an abbreviation of it
        (NEW, "sft", "fsdp_min_num_params: 8", "warning", "Remove fsdp_min_num_params"),  # the launcher's
        (NEW, "sft", "num_processes: 2\nmixed_precision: bf16\ntrust_remote_code: true\nlora_r: 8", None, None),
        (NEW, "sft", "use_parallelism_config: true", None, None),
        ("transformers==4.54.0 trl==0.20.0", "sft", "fp8_backend: te", None, None),
        (NEW, "sft", "model_init_kwargs:\n  torch_dtype: bfloat16", None, None),
        ("transformers==4.51.3 trl==0.17.0", "sft", "evaluation_strategy: steps", "warning", "Write eval_strategy in"),
        ("transformers==4.54.0 trl==0.20.0", "dpo", "evaluation_strategy: steps", "warning", "Write eval_strategy in"),
        ("transformers==4.54.0 trl==0.20.0", "sft", "evaluation_strategy: steps", "error", "Write eval_strategy in"),
        ("transformers==4.54.0 trl==0.20.0", "sft", "dtype: bfloat16", "warning", "Upgrade trl"),  # vllm-serve's
        ("transformers==4.54.0 trl==0.20.0", "sft", "torch_dtype: bfloat16", None, None),
    ],
)
def test_what_the_trl_command_refuses_is_an_error(check, tmp_path, packages, command, line, severity, advice):
    (tmp_path / "a.yaml").write_text(f"model_name_or_path: a/b\ndataset_name: c\noutput_dir: o\n{line}")
    found = keyword_advice(check(packages, command=f"trl {command} --config {tmp_path}/a.yaml"))
    assert_advice(found, severity, advice)


def test_a_config_for_an_unknown_program_may_have_keys_of_its_own(check, tmp_path):
    (tmp_path / "a.yaml").write_text("model_name_or_path: a/b\noutput_dir: o\nlearning_rates: [1]\ntorch_dtype: auto")
    assert keyword_advice(check(NEW, job=tmp_path / "a.yaml")) == []
