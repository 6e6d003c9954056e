"""The facts of a fine-tuning job. Each may be unknown, and remembers where it came from."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from envdoctor.model.errors import EnvdoctorError, nearest_name, unknown_name

Value = bool | int | str
Origin = Literal["stated", "default", "set"]  # by a file or a command; by a library; by the user, with --set

OTHER = "other"
_DTYPES = ("fp32", "fp16", "bf16", "fp8")
CHOICES: dict[str, tuple[str, ...]] = {
    "framework": ("transformers", "trl", "axolotl", "llamafactory", "torchtune", "unsloth"),
    "trainer": ("sft", "dpo", "grpo"),
    "precision": _DTYPES,
    "weights_dtype": _DTYPES,
    "quantization": ("none", "4bit", "8bit", "gptq", "awq"),
    "peft": ("none", "lora", "dora", "prefix", "prompt", "ia3"),
    "distributed": ("none", "ddp", "fsdp", "fsdp2", "deepspeed"),
    "attention": ("eager", "sdpa", "flash_attention_2", "flash_attention_3"),
}
INTEGERS = ("zero_stage", "gradient_accumulation", "processes", "nodes", "batch_size", "sequence_length", "parameters")
SWITCHES = ("gradient_checkpointing", "compile", "cpu_ram_efficient_loading", "evaluation", "resume", "offload")
TEXTS = ("optimizer", "model", "model_type", "device_map")
KEYS = (*CHOICES, *INTEGERS, *SWITCHES, *TEXTS)

_DTYPE_SPELLINGS = {"float32": "fp32", "float": "fp32", "float16": "fp16", "half": "fp16", "bfloat16": "bf16"}
_SPELLINGS = {
    "framework": {"llama_factory": "llamafactory"},
    "precision": {**_DTYPE_SPELLINGS, "no": "fp32"},
    "weights_dtype": _DTYPE_SPELLINGS,
    "quantization": {"nf4": "4bit", "fp4": "4bit", "4_bit": "4bit", "int8": "8bit", "8_bit": "8bit", "no": "none"},
    "peft": {"full": "none", "qlora": "lora", "prefix_tuning": "prefix", "prompt_tuning": "prompt", "no": "none"},
    "distributed": {"fsdp1": "fsdp", "multi_gpu": "ddp", "no": "none"},
    "attention": {"fa2": "flash_attention_2", "fa3": "flash_attention_3"},
}
# Real values that no rule or probe tells apart. Knowing them lets a typing mistake be refused.
_OTHERS = {
    "framework": "swift ms_swift verl openrlhf lightning nemo megatron llama_recipes xtuner litgpt diffusers",
    "trainer": "ppo kto orpo cpo simpo rloo reward rm prm gkd bco xpo online_dpo nash_md pt",
    "quantization": "hqq eetq aqlm quanto torchao fp8 mxfp4 nvfp4 bitnet gguf compressed_tensors higgs vptq spqr quark",
    "peft": "vera adalora loha lokr oft boft hra bone miss vblora xlora fourierft poly p_tuning ln_tuning "
    "llama_adapter adaption_prompt randlora road shira c3a cpt freeze galore",
    "distributed": "megatron megatron_lm dp tp xla",
    "attention": "flex_attention xformers flash_attention_4 paged_attention sage",
}
SWITCH_SPELLINGS = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}
_COUNT = re.compile(r"(\d{1,15}(?:\.\d{1,6})?(?:e\d{1,2})?) ?([kmbt]?)")
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}


class Model(Struct, frozen=True):
    """What the files of a model on this machine say."""

    source: str  # the path of its config.json
    config: dict[str, Any]
    tokenizer_class: str | None = None


class Job(Struct, frozen=True):
    facts: dict[str, Value] = {}
    sources: dict[str, str] = {}
    assumed: frozenset[str] = frozenset()  # these raise at most warnings and choose no probe
    model: Model | None = None
    # Finer settings that the rehearsal and the memory estimate use. They are no job facts, and are not reported:
    # lora_rank, quant_storage (a dtype), use_reentrant, offload_optimizer, offload_parameters, size_unknown, on_cpu.
    options: dict[str, Value] = {}
    origins: dict[str, Origin] = {}  # a fact that is not listed is stated

    @classmethod
    def stated_by(
        cls, source: str, facts: Mapping[str, Value | None], *, assumed: bool = False, origin: Origin = "stated"
    ) -> "Job":
        known = {key: value for key, value in facts.items() if value is not None}
        origins: dict[str, Origin] = {} if origin == "stated" else dict.fromkeys(known, origin)
        return cls(known, dict.fromkeys(known, source), frozenset(known if assumed else ()), origins=origins)

    def over(self, weaker: "Job") -> "Job":
        """This job's facts, with its gaps filled from another. What it assumes and the other knows is known."""
        confirmed = {key for key in self.assumed - weaker.assumed if weaker.facts.get(key) == self.facts.get(key)}
        ours = self.facts.keys() - confirmed
        facts = weaker.facts | self.facts
        return Job(
            {key: facts[key] for key in KEYS if key in facts},
            weaker.sources | {key: source for key, source in self.sources.items() if key not in confirmed},
            (self.assumed - confirmed) | (weaker.assumed - ours),
            self.model or weaker.model,
            weaker.options | self.options,
            {key: origin for key, origin in weaker.origins.items() if key not in ours}
            | {key: origin for key, origin in self.origins.items() if key in ours},
        )

    def origin(self, key: str) -> Origin:
        return self.origins.get(key, "stated")

    def cited(self, key: str) -> str:
        """A known fact and its source, as evidence."""
        return f"{key}={spell(self.facts[key])}, from {self.sources[key]}"

    def without_assumptions(self) -> "Job":
        facts = {key: value for key, value in self.facts.items() if key not in self.assumed}
        sources = {key: self.sources[key] for key in facts}
        return Job(facts, sources, model=self.model, options=self.options, origins=self.origins)

    def as_assumed(self) -> "Job":
        """The same facts as guesses. The options go, since nothing could mark them as such."""
        return Job(self.facts, self.sources, frozenset(self.facts), self.model, origins=self.origins)


def spell(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def parse_fact(key: str, value: Value) -> Value:
    """The canonical value of a job fact, from the way someone typed it."""
    if key not in KEYS:
        raise unknown_name("job fact", key, KEYS)
    text = spell(value).strip()
    if not text:
        raise EnvdoctorError(f"{key} needs a value")
    if key in TEXTS:
        return text
    if key in SWITCHES:
        if text.lower() not in SWITCH_SPELLINGS:
            raise EnvdoctorError(f"{key} must be true or false, not {text!r}")
        return SWITCH_SPELLINGS[text.lower()]
    if key in INTEGERS:
        return _parse_count(key, text)
    word = text.lower().replace("-", "_").removeprefix("torch.")
    word = _SPELLINGS.get(key, {}).get(word, word)
    if word in CHOICES[key]:
        return word
    if word in (OTHER, *_OTHERS.get(key, "").split()):
        return OTHER
    guess = f" Did you mean {nearest!r}?" if (nearest := nearest_name(word, CHOICES[key])) else ""
    raise EnvdoctorError(f"{key} cannot be {text!r}.{guess} Choose from: {', '.join(CHOICES[key])}, {OTHER}.")


def _parse_count(key: str, text: str) -> int:
    match = _COUNT.fullmatch(text.lower().replace("_", ""))
    if not match or not (key == "parameters" or match[0].isdigit()):
        raise EnvdoctorError(f"{key} must be a whole number{' such as 7B' * (key == 'parameters')}, not {text!r}")
    count = round(float(match[1]) * _MULTIPLES[match[2]])
    if key == "zero_stage" and count > 3:
        raise EnvdoctorError(f"zero_stage must be 0, 1, 2 or 3, not {text!r}")
    if key != "zero_stage" and count < 1:
        raise EnvdoctorError(f"{key} must be at least 1, not {text!r}")
    return count
