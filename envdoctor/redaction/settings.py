"""Redacts commands and configs: shows the values that are known to be harmless, and hides all others."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from envdoctor.facts import FACTS
from envdoctor.frameworks import COMMANDS
from envdoctor.redaction import patterns
from envdoctor.redaction.paths import ELLIPSIS, LOCAL_HOSTS, PathRedactor, is_public_host, is_rooted, is_source_file
from envdoctor.redaction.quoting import shell_quoted
from envdoctor.redaction.secrets import SECRET, has_key
from envdoctor.redaction.shipped_words import is_known_text, is_model_family, pieces

HIDDEN = "<hidden>"

# A choice is made of these and of small numbers: paged_adamw_8bit, full_shard, q_proj, TRANSFORMER_BASED_WRAP.
_CHOICE_WORDS = """
auto all default cpu cuda gpu mps xpu npu tpu nvme meta balanced low sequential torch fused float bfloat half int uint
fp nf tf bit b k m gb gib mb adam adamw adafactor adagrad sgd rmsprop lion lamb lomo muon galore apollo ademamix paged
hf apex bnb schedule free layerwise stable linear cosine constant polynomial inverse sqrt with warmup restarts min max
lr wsd reduce on plateau step steps epoch epochs best end last every save checkpoint eval loss accuracy f wandb
tensorboard mlflow comet ml neptune clearml swanlab trackio offline online disabled debug info detail warn warning
error critical passive trace full shard grad op hybrid wrap offload transformer based size state dict sharded local
backward pre post prefetch multi machine static c d etcd standard pdsh mpi openmpi slurm nccl gloo inductor aot
cudagraphs overhead autotune zero stage q v o w qkv gate up down proj dense query key value embed tokens lm head fc wi
wo attn mlp out in flex xformers sage kernels causal seq cls qlora freeze gaussian pissa loftq rslora ppo kto orpo cpo
rm pt reward rloo sigmoid hinge ipo left right longest length text train test validation input output prompt completion
messages chatml alpaca sharegpt vllm colocate server use reentrant expandable segments split garbage collection
threshold eth ib lo en eno ens bond mlx nvl pix pxb phb sys pci bus id ptx graph breaks recompiles dynamo single
finetune device recipe python torchrun accelerate launch run uv poetry pixi conda mamba micromamba srun
sbatch salloc qsub mpirun mpiexec env export exec cd source activate bash sh zsh nohup time timeout nice tee docker
podman apptainer singularity ray job submit login curl wget git clone ssh huggingface amazon sagemaker
mixed exact dynamic eos wrapped bfd sequence token relu gelu silu only think nothink
"""
_KNOWN_NAMES = (
    *(choice for spec in FACTS.values() for choice in spec.choices),
    *(name for command in COMMANDS.values() for name in (*command.names, *command.verbs)),
)
_CHOICES = frozenset((*_CHOICE_WORDS.split(), *pieces(" ".join(_KNOWN_NAMES))))
_SWITCH = re.compile(r"true|false|yes|no|on|off|none|null|nan|inf|auto|~|", re.IGNORECASE)
_NUMBER = re.compile(  # of a few digits: more may be a PIN, or a place on the map
    r"[-+]?(?:\d{1,3}(?:\.\d{0,3})?|0?\.0{0,12}\d{1,4})(?:e[-+]?\d{1,2})?|\d{1,2}:\d\d:\d\d|\d{1,3}[smhd]",
    re.IGNORECASE,
)
_LARGE_NUMBER = re.compile(r"[-+]?\d[\d_]{0,12}(?:\.\d{0,8})?(?:[kmgt]i?b?)?", re.IGNORECASE)
_LAYER_CLASS = re.compile(r"[A-Z]\w{1,40}(?:Layer|Block)")
_PLACEHOLDER = re.compile(r"<(?:hidden|secret|host|user|ip)>|\$\w+|\$\{\w+\}")

# What the name of a setting says about its value. Each is matched against the name's words, joined by `_`.
_QUANTITY = re.compile(
    r"(?:^|_)(?:steps?|size|len|length|epochs?|iters?|iterations|seed|port|tokens|samples|timeout|dim|warmup|interval|"
    r"freq|every|episodes|limit|mem|memory|params|parameters|cutoff|batch|bs|resolution|pixels|threshold|mb|ms)(?:_|$)"
    r"|^(?:num|n|max|min)_"
)
_MODEL = re.compile(
    r"(?:^|\.)(?:(?:base|pretrained|ref|reward|teacher|student|sft)_)?(?:model|tokenizer)(?:[._](?:name|id|path|name_or_path|dir))?$"
)
_CONFIG = re.compile(r"^$|config|cfg|deepspeed|recipe|^ds$")
_TECHNICAL = re.compile(
    r"(?:^|_)(?:d?types?|optim|optimizer|implementation|modules?|strategy|scheduler|backend|template|precision|cls|class|"
    r"layers?|device|map|fn|func|op|kernel|layout|arch|architectures?|version|mode|format|activation|act|method)$"
)

_FLAG = re.compile(r"--[a-z][a-zA-Z\d_.-]{0,80}|--[A-Z][A-Za-z_]{0,40}|-[A-Za-z]{1,2}|-[a-z]+_[a-z_]+|--?")
_PLAIN_LONG_FLAG = re.compile(r"--[a-z][a-z_-]*\d{0,2}[a-z_-]*")
# A key in lower or camel case, with Hydra's prefixes, or a variable in upper case.
_NAME = re.compile(r"[+~]{0,2}(?:[a-z_][a-zA-Z_]*\d{0,2}(?:[./@_-]\w+)*|[A-Z_][A-Z_]*\d{0,2}(?:_[A-Z\d]+)*)")
_QUOTED = r"""'[^']*(?:'|$)|"(?:\\.|[^"\\])*(?:"|\\?$)"""
_SHELL_WORD = re.compile(
    rf"[;&|]+|\d?[<>]+(?:&\d)?(?=\s|$)|(?:(?<![A-Za-z])(?:{_QUOTED})|\\[^\n]|[^\s;&|])+", re.DOTALL
)
_OPERATOR = re.compile(r"[;&|]+|\d?[<>]+(?:&\d)?|\\")
_LIST_ITEM = re.compile(patterns.PRINTED_STRING)
_PROGRAM = re.compile(r"(?:\./)?[a-z][\w.-]{0,40}")
_CONFIG_LINE = re.compile(r"(\s*(?:- +)*)(?:(['\"]?[A-Za-z_][\w.-]{0,80}['\"]?):(?: +|$))?(.*)")
_MOST_NESTING = 4


class SettingsRedactor:
    """Redacts the values of flags, keys and variables, and records those that it hides.

    `in_prose` is for a setting that stands among other words, as in an error message. There the words of envdoctor's
    rules and messages count as harmless too, since the sentence around it must stay readable.
    """

    def __init__(self, paths: PathRedactor, facts: Collection[str]) -> None:
        self._paths, self._facts = paths, facts
        self.hidden: dict[str, str] = {}  # each value that was hidden, and its placeholder

    def command(self, line: str, *, in_prose: bool = False, depth: int = 0) -> str:
        """Redacts a shell line. Placeholders are quoted, so that it stays safe to paste."""

        def unquoted(word: str) -> str:
            return re.sub(rf"(?<![A-Za-z])(?:{_QUOTED})", lambda part: _without_quotes(part[0]), word)

        words = [unquoted(word) for word in _SHELL_WORD.findall(line)]
        public = self._redact_words(words, in_prose=in_prose, depth=depth)
        program = next((index for index, word in enumerate(words) if "=" not in word), None)
        if program is not None and not in_prose and _PROGRAM.fullmatch(words[program]) and not has_key(words[program]):
            public[program] = words[program]
            self.hidden.pop(words[program], None)
        shown = iter(zip(words, public, strict=True))

        def requoted(match: re.Match[str]) -> str:
            before, after = next(shown)
            if after == before:
                return match[0]
            name, equals, value = after.partition("=")
            return (
                f"{name}={shell_quoted(value)}" if equals and re.fullmatch(r"[\w.+-]+", name) else shell_quoted(after)
            )

        return _SHELL_WORD.sub(requoted, line)

    def listed_command(self, text: str) -> str:
        """Redacts a command as Python prints a list of words. It may be cut short."""
        words = [_without_quotes(item) for item in _LIST_ITEM.findall(text)]
        shown = iter(zip(words, self._redact_words(words, in_prose=False, depth=0), strict=True))

        def requoted(match: re.Match[str]) -> str:
            before, after = next(shown)
            quote = match[0][0]
            return match[0] if after == before else f"{quote}{after}{quote}"

        return _LIST_ITEM.sub(requoted, text)

    def config(self, text: str) -> str:
        """Redacts JSON or YAML, and drops its comments. YAML is read by lines, since a faulty config may not parse."""
        with suppress(ValueError, RecursionError):
            return json.dumps(self._redact_nested("", json.loads(text), 0), indent=2)
        lines, name, value_indent = [], "", None
        for line in text.split("\n"):
            indent, key, value = _CONFIG_LINE.fullmatch(line).groups("")  # type: ignore[union-attr]
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            if value_indent is not None and len(indent) > value_indent:
                lines.append(indent + HIDDEN)
                continue
            name = key.strip("'\"") or name
            value = value.partition(" #")[0].strip()
            value_indent = len(indent) if key and value else None  # deeper lines only continue this value
            bare = _without_quotes(value)
            shown = value if value == "---" else self.value(name, bare)
            if shown == bare:
                shown = value  # with its quotes
            lines.append((f"{indent}{key}: {shown}" if key else indent + shown).rstrip())
        return "\n".join(lines)

    def value(self, name: str, value: str, *, in_prose: bool = False, depth: int = 0) -> str:
        """Redacts the value of a flag, a key or a variable, or of a positional argument if it has no name."""
        if _SWITCH.fullmatch(value) or _PLACEHOLDER.fullmatch(value):
            return value
        snake_name = patterns.snake_case(name)
        if patterns.is_secret_name(name):
            return self._hide(value, SECRET)
        if patterns.IDENTITY_NAME.search(snake_name):
            host = re.sub(r":\d+$", "", value)
            return value if is_public_host(host) or re.fullmatch(r"\d{1,2}", value) else self._hide(value, HIDDEN)
        if value in self._facts or value in LOCAL_HOSTS:
            return value
        if value[0] in "{[" and depth < _MOST_NESTING:
            with suppress(ValueError, RecursionError):
                data = json.loads(value)
                shown = self._redact_nested(name, data, depth + 1)
                return value if shown == data else json.dumps(shown)
        if not has_key(value):
            if _MODEL.search(name.lstrip("-+").replace("-", "_").lower()):
                return self._paths.model(value)
            if all(_is_harmless(snake_name, item) for item in re.split(r"[,; ]+", value.strip("[](){}"))):
                return value
            if in_prose and (is_known_text(value.rstrip("!?")) or _is_technical(snake_name, value)):
                return value
        return self._redact_path(snake_name, value, in_prose=in_prose) or self._hide(value, HIDDEN)

    def _redact_path(self, snake_name: str, value: str, *, in_prose: bool) -> str | None:
        """Reduces a value that is a path. None if it is no path, or must be hidden whole.

        Scripts and configs keep their names, as they do in findings. Other paths keep only their common folders.
        """
        is_config = value.endswith(".json") and _CONFIG.search(snake_name)
        if "://" in value:
            return value if in_prose else None  # URLs in prose are reduced with the text around them
        if (is_source_file(value) or is_config) and not re.search(r"[:=]|\s[-/]", value[2:]):
            return self._paths.reduced(value) if is_rooted(value) or not re.search(r"\s", value) else None
        if not (is_rooted(value) or value.startswith(("./", "$"))):
            return None
        if in_prose:
            return value if is_rooted(value) or value.startswith("./") else None
        folders = value.split(":") if value[0] in "/$" else [value]
        shown = [folder if _PLACEHOLDER.fullmatch(folder) else self._paths.outline(folder) for folder in folders]
        return ":".join(shown)

    def _hide(self, value: str, placeholder: str) -> str:
        self.hidden[value] = placeholder
        return placeholder

    def _redact_nested(self, name: str, data: object, depth: int) -> object:
        if isinstance(data, dict):
            # A table's keys are data too where it maps users or hosts to something.
            prefix = f"{name}." if patterns.is_secret_name(name) else ""
            return {
                key if _is_name(key) or key.isdigit() or not key else HIDDEN: self._redact_nested(
                    prefix + key, item, depth
                )
                for key, item in data.items()
            }
        if isinstance(data, list):
            return [self._redact_nested(name, item, depth) for item in data]
        shown = self.value(name, str(data), depth=depth)
        return data if shown == str(data) else shown

    def _redact_words(self, words: Sequence[str], *, in_prose: bool, depth: int) -> list[str]:
        shown = []
        flag = ""  # the flag that the next word may be the value of
        for word in words:
            name, equals, value = word.partition("=")
            is_secret = patterns.is_secret_name(flag)
            is_flag = _FLAG.fullmatch(name) and not has_key(name)
            # A password may start with a dash, so after a secret's flag only a plain long flag is one.
            if is_flag and (not is_secret or _PLAIN_LONG_FLAG.fullmatch(name)):
                shown.append(name + equals + self._redact_argument(name, value, in_prose=in_prose, depth=depth))
                flag = "" if equals else name
                continue
            if _OPERATOR.fullmatch(word):
                shown.append(word)
            elif _is_command_line(word) and depth < _MOST_NESTING and not is_secret:
                shown.append(self.command(word, in_prose=in_prose, depth=depth + 1))
            elif equals and value.strip("=") and _is_name(name) and not is_secret:
                shown.append(name + equals + self._redact_argument(name, value, in_prose=in_prose, depth=depth))
            elif flag in ("-m", "--module") and re.fullmatch(r"[a-z_][a-z\d_.]*", word) and not has_key(word):
                shown.append(word)
            else:
                shown.append(self.value(flag, word, in_prose=in_prose, depth=depth))
            flag = flag if word == "\\" else ""
        return shown

    def _redact_argument(self, name: str, value: str, *, in_prose: bool, depth: int) -> str:
        if name == "--wrap" and depth < _MOST_NESTING:
            return self.command(value, in_prose=in_prose, depth=depth + 1)
        return self.value(name, value, in_prose=in_prose, depth=depth)


def _is_name(text: str) -> bool:
    """Whether text is a setting's name, and not the part of a password or of base64 before an equals sign."""
    return len(text) <= 120 and bool(_NAME.fullmatch(text)) and not has_key(text)


def _is_command_line(word: str) -> bool:
    """Whether a word is a whole command line, as `bash -c` takes it."""
    return " " in word and bool(patterns.LAUNCHER.search(word))


def _is_harmless(snake_name: str, item: str) -> bool:
    """Whether one item of a setting's value is a switch, a small number, a quantity or a known choice."""
    item = item.strip("'\"")
    if _SWITCH.fullmatch(item) or _NUMBER.fullmatch(item) or _LAYER_CLASS.fullmatch(item) or item in (".", ELLIPSIS):
        return True
    if snake_name.endswith("_token") and re.fullmatch(r"<[|/]?[a-z_]{1,30}\|?>|PAD|UNK", item):  # of the tokenizer
        return True
    if _LARGE_NUMBER.fullmatch(item) and _QUANTITY.search(snake_name):
        return True
    if not re.fullmatch(r"[A-Za-z^][\w.:=+-]{0,60}|\d{1,3}(?:[A-Za-z]\w{0,8}|[:-]\d{1,3}|\.\d\+PTX)", item):
        return False
    words = [word.lower() for word in pieces(item)]
    return sum(len(word) for word in words if word.isdigit()) <= 3 and all(
        word.isdigit()
        or word in _CHOICES
        or _SWITCH.fullmatch(word)
        or ("template" in snake_name and is_model_family(word))
        for word in words
    )


def _is_technical(snake_name: str, value: str) -> bool:
    """Whether a value is a choice such as a dtype. A misspelt or new one is often what an error message is about."""
    return bool(_TECHNICAL.search(snake_name) and re.fullmatch(r"[\w.:+-]{1,80}", value))


def _without_quotes(text: str) -> str:
    return text[1:].removesuffix(text[0]) if text.startswith(("'", '"')) else text
