"""The advice for a break must cure it, and an error must mean that the job will fail."""

import pytest
from msgspec.structs import replace

from envdoctor.apidrift.findings.flags import refused_flags_finding
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.merge import merge, satisfying_both
from envdoctor.render.commands import commands
from tests.support.apidrift import errors, traceback, ways

NEW = "transformers==5.27.1 trl==1.20.0 peft==0.22.0"


def of_keywords(report):
    return [(each.severity, each.fixes[0].summary) for each in report.findings if each.id == "keyword-unknown"]


def test_an_upgrade_goes_past_the_releases_that_a_rule_knows_to_fail_alike(check):
    log = "TypeError: Accelerator.__init__() got an unexpected keyword argument 'dispatch_batches'"
    for text in (None, traceback("transformers/trainer.py", log)):
        finding = errors(check("transformers==4.37.2 accelerate==1.16.0", text))[0]
        assert ways(finding) == ["transformers>=4.40.0", "accelerate<1.0.0"]
        assert "4.38" not in finding.fixes[0].summary
        assert finding.fixes[1].summary == "Go back to an accelerate before 1.0.0"


@pytest.mark.parametrize(
    ("ours", "theirs", "both"),
    [
        ("a>=1", "a>=2", "a>=2"),
        ("a>=2", "a>=1", "a>=2"),
        ("a>=1,<5", "a<4", "a>=1,<4"),
        ("a>=1,<2", "a>=3", "a>=1,<2"),
        ("a>=3,<5", "a<2", "a>=3,<5"),
        ("a<2", "a>=1", "a<2"),
        ("a>=1", "b>=2", "a>=1"),
        ("a==1.*", "a>=2", "a==1.*"),
    ],
)
def test_two_cures_for_one_cause_are_both_met_where_they_can_be(ours, theirs, both):
    assert satisfying_both(Fix("", install=(ours,)), [Fix("", install=(theirs,))]).install == (both,)


def test_merged_findings_keep_the_cure_that_goes_further():
    def finding(name, wanted):
        fixes = (Fix(f"Use {wanted}", install=(wanted,)),)
        return Finding(id=name, severity="error", certainty="known", title=name, explanation="", fixes=fixes)

    (joined,) = merge(
        [replace(finding("a-rule", "peft>=0.9"), from_rule=True), finding("version-refused", "peft>=0.11")]
    )
    assert (joined.id, joined.fixes) == ("a-rule", (Fix("Use peft>=0.11", install=("peft>=0.11",)),))


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("Args(group_by_length=True)", 'Write train_sampling_strategy="group_by_length"'),
        ("Auto.from_pretrained('a', load_in_8bit=True)", "Write quantization_config=BitsAndBytesConfig(load_in_8bit"),
        ("Auto.from_pretrained('a', use_flash_attention_2=True)", 'Write attn_implementation="flash_attention_2"'),
        ("Auto.from_pretrained('a', use_auth_token=True)", "Write token= in place of use_auth_token="),
        ("Args(learning_rte=1)", "Write learning_rate= in place of learning_rte="),
        ("Args(evaluation_stratgy='no')", "Write eval_strategy= in place of evaluation_stratgy="),
        ("Args(my_own=1)", "Do without my_own="),
        ("Args(save_safetensors=True)", "Do without save_safetensors="),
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
    found = of_keywords(check(NEW, job=tmp_path / "train.py"))
    assert [(severity, text[: len(advice or "")]) for severity, text in found] == [("error", advice)] * bool(advice)


@pytest.mark.parametrize(
    ("callee", "keyword", "advice"),
    [
        ("TrainingArguments", "evaluation_stratgy", "Write eval_strategy= in place of evaluation_stratgy="),
        ("LlamaForCausalLM", "use_auth_token", "Write token= in place of use_auth_token="),
    ],
)
def test_a_refused_keyword_in_a_log(check, callee, keyword, advice):
    log = f"TypeError: {callee}.__init__() got an unexpected keyword argument '{keyword}'"
    assert of_keywords(check(NEW, log)) == [("error", advice)]


@pytest.mark.parametrize(
    ("packages", "command", "line", "severity", "advice"),
    [
        (NEW, "sft", "torch_dtype: bfloat16", "error", "Write dtype= in place of torch_dtype="),
        (NEW, "dpo", "warmup_ratio: 0.1", "error", "Write warmup_steps="),
        (NEW, "sft", "max_seq_length: 8", "error", "Write max_length="),
        (NEW, "sft", "lora_aplha: 8", "error", "Write lora_alpha="),
        (NEW, "sft --max_seq_length 8", "", "error", "Write max_length="),
        (NEW, "sft --use_liger true", "", "warning", "Write use_liger_kernel="),  # an abbreviation of it
        (NEW, "sft", "fsdp_min_num_params: 8", "warning", "Do without"),  # the launcher's
        (NEW, "sft", "num_processes: 2\nmixed_precision: bf16\ntrust_remote_code: true\nlora_r: 8", None, None),
        (NEW, "sft", "use_parallelism_config: true", None, None),
        ("transformers==4.54.0 trl==0.20.0", "sft", "fp8_backend: te", None, None),
        (NEW, "sft", "model_init_kwargs:\n  torch_dtype: bfloat16", None, None),
        ("transformers==4.51.3 trl==0.17.0", "sft", "evaluation_strategy: steps", "warning", "Write eval_strategy="),
        ("transformers==4.54.0 trl==0.20.0", "dpo", "evaluation_strategy: steps", "warning", "Write eval_strategy="),
        ("transformers==4.54.0 trl==0.20.0", "sft", "evaluation_strategy: steps", "error", "Write eval_strategy="),
        ("transformers==4.54.0 trl==0.20.0", "sft", "dtype: bfloat16", "warning", "Upgrade trl"),  # vllm-serve's
        ("transformers==4.54.0 trl==0.20.0", "sft", "torch_dtype: bfloat16", None, None),
    ],
)
def test_what_the_trl_command_refuses_is_an_error(check, tmp_path, packages, command, line, severity, advice):
    (tmp_path / "a.yaml").write_text(f"model_name_or_path: a/b\ndataset_name: c\noutput_dir: o\n{line}")
    found = of_keywords(check(packages, command=f"trl {command} --config {tmp_path}/a.yaml"))
    assert [(each, text[: len(advice or "")]) for each, text in found] == [(severity, advice)] * bool(advice)


def test_a_config_for_an_unknown_program_may_have_keys_of_its_own(check, tmp_path):
    (tmp_path / "a.yaml").write_text("model_name_or_path: a/b\noutput_dir: o\nlearning_rates: [1]\ntorch_dtype: auto")
    assert of_keywords(check(NEW, job=tmp_path / "a.yaml")) == []


def refused(flags, version):
    failure = Failure("ValueError", f"Some specified arguments are not used by the HfArgumentParser: {flags.split()}")
    return refused_flags_finding(failure, Environment(packages={"transformers": version}))


def test_a_log_with_several_refused_flags_gives_one_finding(check):
    log = "ValueError: Some specified arguments are not used by the HfArgumentParser: ['--warmup_ratio', '--no_cuda']"
    (finding,) = errors(check(NEW, traceback("transformers/hf_argparser.py", log)))
    assert finding.title.endswith("warmup_ratio and no_cuda")


def test_every_refused_flag_is_named():
    finding = refused("--evaluation_strategy no --overwrite_output_dir --warmup_ratio 0.03", "5.27.1")
    assert finding.title.endswith("evaluation_strategy, overwrite_output_dir and warmup_ratio")
    assert ways(finding) == [
        "Write eval_strategy= in place of evaluation_strategy=; do without overwrite_output_dir=; "
        "write warmup_steps= in place of warmup_ratio=",
        "transformers<4.51.0",
    ]
    assert ways(refused("--eval_strategy no --eval_on_start", "4.40.0")) == ["transformers>=4.42.0"]
    assert refused("--mine 1 --yours 2", "5.27.1") is None


@pytest.mark.parametrize(
    ("upgrade", "installer", "ending"),
    [
        (True, "pip", "install peft --upgrade"),
        (True, "uv", "peft --upgrade-package=peft"),
        (False, "pip", "install peft"),
    ],
)
def test_a_fix_that_means_newer_moves_the_package(upgrade, installer, ending):
    fix = Fix("Upgrade to the newest", install=("peft",), upgrade=upgrade)
    assert commands(fix, Environment(installer=installer))[-1].endswith(ending)
