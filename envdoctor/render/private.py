"""What private text looks like, for redaction.py alone. A group called `name` is the private part of a match."""

import re

_HOST = r"[A-Za-z0-9][\w.-]{0,100}"
_VALUE = r"""(?P<name>"[^"\n]{1,500}"|'[^'\n]{1,500}'|[^\s"',;&)}\]]+)"""
_NO_SECRET = r"""(?!["']?(?:None|True|False|null|true|false|<\w+>|\$\w+|\.\.\.)["']?(?![^\s,;&)}\]]))"""
# pad_token and max_new_tokens are no secrets.
_SECRET_NAME = (
    r"(?:[\w-]{0,40}(?:secret|passw(?:or)?d|passphrase|credentials?|(?:api|access|secret|private|account)[_-]?key)"
    r"(?:[_-]id)?|[\w-]{0,40}(?:wandb|openai|anthropic|comet|neptune|aws|hf|hub|license)[_-](?:key|auth)|(?:[\w-]{0,40}[_-])?(?<!pad_)(?<!eos_)(?<!bos_)(?<!unk_)(?<!sep_)(?<!cls_)(?<!mask_)(?<!per_)"
    r"(?<!next_)(?<!image_)(?<!start_)token|(?:auth|access)token)"
)

SECRET_NAME = re.compile(_SECRET_NAME, re.IGNORECASE)
SECRETS = (
    re.compile(
        r"(?<![A-Za-z0-9])(?:(?:hf|api_org|gh[pousr])_[A-Za-z0-9]{20,}|(?:github_pat_|glpat-|sk-|xox[abprs]-|pypi-|"
        r"wandb_v1_|AIza|nvapi-)[\w-]{20,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,2000}\.[\w-]{8,4000}\.[\w-]+)"
    ),
    re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"),
    re.compile(r"(?:\bBearer|Authorization['\"]?: ['\"]?(?:Basic|[Tt]oken)) (?P<name>[\w.~+/=-]{8,})"),
    re.compile(rf"(?<![\w-])--{_SECRET_NAME}(?:[ =]|', ')(?!-){_NO_SECRET}{_VALUE}", re.IGNORECASE),
    # Under any other name, a key is told from the name of a column by having digits in it.
    re.compile(
        r"(?<![\w-])--[\w-]{0,40}(?:key|auth)(?:[ =]|', ')['\"]?(?P<name>(?=\D{0,40}\d)[\w+/=.-]{12,})", re.IGNORECASE
    ),
    re.compile(rf"(?<![\w<-]){_SECRET_NAME}[\"']?\]?(?: ?= ?|: ?(?=[\"']|\S{{8}})){_NO_SECRET}{_VALUE}", re.IGNORECASE),
    re.compile(r"(?:wandb login|login\((?:key=)?)[ '\"]{1,2}(?:--relogin )?(?P<name>[\w-]{16,})"),
)
IDENTIFIERS = (
    (re.compile(r"\b(?:GPU|MIG)-(?:GPU-)?(?P<name>[0-9a-f]{8}(?:-[0-9a-f]{1,12}){0,4})"), "<uuid>"),
    (re.compile(r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", re.IGNORECASE), "<uuid>"),
    (
        re.compile(r"(?i:\bserial(?:[ _]?n(?:umber|o\.?))?|\bS/N)['\"]?[ :=#]{1,40}['\"]?(?P<name>(?=\w*\d)\w{6,})"),
        "<serial>",
    ),
    (re.compile(r"(?<![\w:])[0-9a-f]{2}(?::[0-9a-f]{2}){5}(?![\w:])", re.IGNORECASE), "<mac>"),
    (re.compile(r"(?<![\w.+/>-])(?!git@)[\w.+-]{1,64}@(?:[\w-]{1,63}\.){1,8}[a-z]{2,20}\b"), "<user>@<host>"),
)
URL = re.compile(
    r"://(?P<credentials>[^\s/:'\"]{1,100}:(?!\d+/)(?:[^\s/'\"]{1,200}@(?=[\w-]+[.:][\w.-]+)|[^\s'\"]{1,200}@)|[^\s/'\"]{1,500}@)?(?P<host>[\w.-]*)(?P<rest>[^\s'\")]*)"
)
# Of a URL, or of a bare path as requests and servers print it.
QUERY = re.compile(r"(?<=\S)\?(?:[\w.%-]{1,100}&){0,20}[\w.%-]{1,100}=[^\s'\")]+")
PUBLIC_HOST = re.compile(
    r"(?:[\w-]+\.)*(?:github\.com|githubusercontent\.com|gitlab\.com|huggingface\.co|hf\.co|pytorch\.org|pypi\.org|"
    r"pythonhosted\.org|python\.org|nvidia\.com|anaconda\.(?:org|com)|readthedocs\.io|deepspeed\.ai|unsloth\.ai|"
    r"vllm\.ai|axolotl\.ai|numpy\.org|pypa\.io|astral\.sh|amd\.com|microsoft\.com|aka\.ms|arxiv\.org|nist\.gov|"
    r"stackoverflow\.com)\.?|example\.(?:com|org)"
)
LOCAL_HOSTS = frozenset(("localhost", "127.0.0.1", "0.0.0.0", "None", "null", "<host>", "<ip>"))
IPV4 = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?![\w+]|\.\w)")
IPV6 = re.compile(r"(?<![\w:])[0-9A-Fa-f]{1,4}(?::[0-9A-Fa-f]{0,4}){2,7}(?![\w:])")
# The releases of CUDA's libraries, which prose may give with no name before them. 10.x is a private network.
CUDA_LIBRARY_VERSION = re.compile(r"(?:[89]|1[1-3])\.[12]?\d\.\d\.\d+(?!:\d|\d)")
BEFORE_AN_ADDRESS = re.compile(r"(?:\bip|addr\w*|host|endpoint|connect\w* to|@|//|\d:)\W{0,4}$", re.IGNORECASE)
BEFORE_A_VERSION = re.compile(
    r"(?:[=<>~!]=|[\w,][<>]|(?:version|nvidia[_-]|cu(?:da|dnn|blas|fft|rand|solver|sparse|file|pti)|opencv|tensorrt|"
    r"types-|mkl|ninja)[\w-]*['\"]?[ :=(-]{0,20}['\"]?)$",
    re.IGNORECASE,
)

_PROMPT = r"(?<![\w.+/>-])(?!git@)"
USERS = (
    re.compile(r"/(?:home\d?|homes|Users|users|scratch\d?)/(?!<)(?P<name>[\w.@-]*\w(?: [A-Z]\w+(?=/))?)"),
    re.compile(r"(?i:[\\/]Users)\\{1,2}(?!<)(?P<name>[\w. '-]{1,60}(?=[\\/])|[\w.-]+)"),
    re.compile(rf"{_PROMPT}(?P<name>[a-z_][\w.-]{{0,31}})@(?:<host>|<ip>)"),
    re.compile(rf"{_PROMPT}(?P<name>[a-z_][\w.-]{{0,31}})@{_HOST}(?::[~/]| [\w~.-]+\])"),
    re.compile(r"(?:\b(?:USER|LOGNAME|USERNAME|SLURM_JOB_USER)=|Currently logged in as: )(?P<name>[\w.-]+)"),
)
HOSTS = (
    re.compile(rf"{_PROMPT}[a-z_][\w.-]{{0,31}}@(?P<name>{_HOST})(?::[~/]| [\w~.-]+\])"),  # a shell's prompt
    re.compile(rf"(?<![\w.-])(?P<name>{_HOST}):\d+:\d+ \[\d+\] (?:NCCL|\w+[/.])"),
    re.compile(
        rf"(?m)(?:^[ \t]{{0,20}}host {{0,20}}: |\b(?i:hostname)['\"]? ?[:=] ?['\"]?|\bhost=['\"]?)(?P<name>{_HOST})"
    ),
    re.compile(rf"(?:srun: error: |slurmstepd-)(?P<name>{_HOST}): (?:task|error)"),
    re.compile(rf" ON (?P<name>{_HOST}) CANCELLED"),
    re.compile(
        r"(?:<(?!ip>)|\[| of \(|connect to \()(?P<name>[A-Za-z][\w.-]{0,100})(?:><\d+>|\]:\d{4,5}\b|, \d{4,5}\))"
    ),
    re.compile(
        r"(?i:master[_-]addr|main[_-]process[_-]ip|rdzv[_-]endpoint|nodelist|--host(?:name)?)"
        r"(?:['\"]?: |[ =]|', )['\"]?"
        r"(?P<name>[A-Za-z][\w.-]{0,100}(?:\[[\d,-]+\]|(?:,[\w.-]+)*))"
    ),
    re.compile(
        r"(?<![\w./\\-])(?P<name>(?:[a-z0-9-]{1,63}\.){1,8}(?:internal|corp|lan|edu|cluster\.local))(?![\w(-]|\.\w)"
    ),
)

VARIABLE = re.compile(r"""(?<![\w-])([A-Z][A-Z0-9_]{2,60})=(?P<name>"[^"\n]*"|'[^'\n]*'|[^\s,;)]+)""")
HARMLESS_SETTING = re.compile(
    r"\w+=['\"]?(?:\d{1,5}|(?i:true|false|on|off|none))['\".`]{0,2}|(?:NCCL_DEBUG\w*|CUDA_VISIBLE_DEVICES|CUDA_HOME|"
    r"LD_LIBRARY_PATH|LD_PRELOAD|TORCH_CUDA_ARCH_LIST|TORCH_LOGS|TORCH_DISTRIBUTED_DEBUG|PYTORCH_ALLOC_CONF|"
    r"ACCELERATE_(?:USE_\w+|MIXED_PRECISION))=.*"
)
# Names of accounts and machines that identify nobody, and are words in any report.
_EVERYDAY_WORDS = """
root user users admin administrator guest default public shared home local localhost ubuntu debian centos linux
windows macos docker container app apps dev test tests runner build work worker workspace jovyan ec2-user vscode
sagemaker-user kaggle colab content data dataset datasets model models train trainer training job jobs node nodes host
server master main login compute cluster gpu gpus cpu cuda nvidia torch pytorch python conda pip lib bin env venv
src tmp opt usr var mnt site transformers accelerate peft trl triton deepspeed unsloth axolotl vllm ray llama lora
huggingface envdoctor error info none name will mark max min the and
"""
EVERYDAY = frozenset(_EVERYDAY_WORDS.split())
