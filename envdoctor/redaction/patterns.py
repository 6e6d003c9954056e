"""What private text looks like. A group called `name` is the private part of a match.

Every repeat is bounded or starts at a boundary, so that a search takes linear time.
"""

import re
from functools import lru_cache

from envdoctor.frameworks import COMMANDS
from envdoctor.redaction.shipped_words import pieces

# These two are matched against a name as words_of spells it.
_SECRET_NAME = re.compile(
    r"""(?:secrets?|passw(?:or)?ds?|passphrase|passcode|credentials?|apikey|authtoken|accesstoken
      | (?:^|_)(?:creds|pass|pwd?|otp|totp|cookies?|authorization|auth|bearer|webhook|dsn|sas|pin|pincode)
      | (?:api|access|secret|private|account|license|encryption|signing|ssh|subscription|app|wandb|openai|hf|hub)_key
      | (?:^|_)(?<!pad_)(?<!eos_)(?<!bos_)(?<!unk_)(?<!sep_)(?<!cls_)(?<!mask_)(?<!per_)(?<!next_)(?<!image_)
        (?<!video_)(?<!audio_)(?<!start_)(?<!end_)(?<!stop_)(?<!special_)(?<!eot_)(?<!first_)(?<!last_)token
    )(?:_(?:code|value|hash|\d+))?$
    | access_key_id$ | (?:^|_)(?:secrets|credentials|auth)_(?!type|mode)""",
    re.VERBOSE,
)
IDENTITY_NAME = re.compile(
    r"(?:^|_)(?:user|username|logname|login|owner|author|entity|account|e?_?mail|org|organization|team|tenant|project|"
    r"partition|bucket|host|hosts|hostname|addr|address|ip|endpoint|nodelist|"
    r"(?:user|run|job|exp|experiment|project|host|node)_name|(?:user|account|hub_model|project)_id)$"
)

IDENTIFIERS = (
    (re.compile(r"\b(?:GPU|MIG)-(?:GPU-)?(?P<name>[0-9a-f]{8}(?:-[0-9a-f]{1,12}){0,4})"), "<uuid>"),
    (re.compile(r"(?<![0-9a-z])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![0-9a-z])", re.IGNORECASE), "<uuid>"),
    (
        re.compile(r"(?i:\bserial(?:[ _]?n(?:umber|o\.?))?|\bS/N)['\"]?[ :=#]{1,40}['\"]?(?P<name>(?=\w*\d)\w{6,})"),
        "<serial>",
    ),
    (re.compile(r"(?<![\w:-])[0-9a-f]{2}([:-])[0-9a-f]{2}(?:\1[0-9a-f]{2}){4}(?![\w:-])", re.IGNORECASE), "<mac>"),
    (re.compile(r"\barn:aws[\w-]{0,10}:[\w-]{1,40}:(?P<name>[^\s'\",)]+)"), "<hidden>"),
)
# git@host:team/repository, a mail address, and user@host in scp or at a shell's prompt.
ACCOUNT = re.compile(
    r"""(?<![\w.+/>-])(?P<user>[\w.+-]{1,64})@(?P<host>
        (?:[\w-]{1,63}\.){1,8}[A-Za-z]{2,20}\b
      | \d{1,3}(?:\.\d{1,3}){3}
      | [A-Za-z0-9][\w.-]{0,100}(?=:[~/ ]|[ ][\w~.-]{1,100}\])
      | [a-z][a-z-]{1,40}\d[\w-]{0,20}(?![\w.])
    )(?P<path>:[A-Za-z][\w./-]*)?""",
    re.VERBOSE,
)
QUERY = re.compile(r"(?<=[\w/.])\?(?P<name>(?:[\w.%-]{1,100}&){0,20}[\w.%-]{1,100}=[^\s'\")]+)")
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
DOMAIN = re.compile(
    r"(?<![\w.\\-])(?<!\w/)(?:[A-Za-z0-9][A-Za-z0-9-]{0,62}\.){1,8}"
    r"(?:com|net|org|io|ai|co|dev|app|cloud|edu|gov|mil|internal|intra|intranet|corp|lan|local|localdomain|cluster|svc|"
    r"at|au|be|br|ca|ch|cn|cz|de|dk|es|eu|fi|fr|hk|il|in|it|jp|kr|nl|no|nz|ru|se|sg|tw|uk|us)(?![\w(-]|\.\w)"
)

_HOST = r"[A-Za-z0-9][\w.-]{0,100}(?<![.-])"
USERS = (
    re.compile(r"(?<![\w-])(?:home\d?|homes|[Uu]sers)[/\\]{1,2}(?P<name>\w[\w.@-]{1,60})(?=[/\\])"),
    re.compile(r"(?:\b(?:USER|LOGNAME|USERNAME|SLURM_JOB_USER)=|(?i:logged in as):? )(?P<name>\w[\w.-]*\w)"),
    re.compile(r"(?:torchinductor_|pytest-of-)(?P<name>\w[\w.-]*\w)"),
    re.compile(r"\b(?i:user|username|owner|account|role):? \\?['\"`](?P<name>\w[\w.@ -]{0,60})\\?['\"`]"),
)
HOSTS = (
    re.compile(rf"(?<![\w.-])(?P<name>{_HOST}):\d+:\d+ \[\d+\] (?:NCCL|\w+[/.])"),
    re.compile(
        rf"(?m)(?:^[ \t]{{0,20}}host {{0,20}}: |\b(?i:hostname)['\"]? ?[:=] ?['\"]?|\bhost=['\"]?|"
        rf"\b(?i:host|host name|server|node) ['\"])(?P<name>{_HOST})"
    ),
    re.compile(rf"(?:srun: error: |slurmstepd-)(?P<name>{_HOST}): (?:task|error)"),
    re.compile(rf" ON (?P<name>{_HOST}) CANCELLED"),
    re.compile(r"(?:<(?!ip>)|\[)(?P<name>[A-Za-z][\w.-]{0,100})(?:><\d+>|\]:\d{4,5}\b)"),
    re.compile(r"\[(?P<name>[A-Za-z][A-Za-z\d-]{0,60}):\d{3,7}\] "),  # Open MPI
    re.compile(r"(?: of \(|connect to \(|\(')(?P<name>[A-Za-z][\w.-]{0,100})'?, \d{4,5}\)"),
    re.compile(r"(?i:\b(?:to|at|on|from|host|node|server|peer)) (?P<name>[A-Za-z][A-Za-z\d-]{2,60}):\d{4,5}\b"),
    re.compile(
        r"(?i:\b(?:host|hostname|node|server|machine|pod|on)):? "
        r"(?P<name>(?:[a-z][a-z\d]{0,20}-){1,6}[a-z]{0,10}\d{2,}[a-z\d-]{0,20}|[a-z]{1,12}\d{3,8})(?![\w/-]|\.\w)"
    ),
    re.compile(r"(?<![\w-])(?P<name>ip(?:-\d{1,3}){4}|nid\d{4,8})(?![\w-])"),
)
# What a service calls the user's own things, and a quoted word with all that a password must have.
NAMED = (
    re.compile(
        r"\b(?i:bucket|entity|project|workspace|organization|tenant|dataset|database|experiment):? "
        r"(?:['\"`]|(?=[A-Za-z]{1,60}[\d/_-]))(?P<name>\w[\w./-]{0,200}\w)"
    ),
    re.compile(r"""(?<=['"])(?=\S{0,40}[a-z])(?=\S{0,40}\d)(?P<name>\w{1,30}[#!$%&*^][\w#!$%&*^@]{0,30})(?=['"])"""),
)

_VERBS = "|".join(dict.fromkeys(("launch", *(verb for command in COMMANDS.values() for verb in command.verbs))))
_LAUNCHERS = (
    rf"python[\d.]{{0,5}}|torchrun|deepspeed|accelerate(?= launch)|{'|'.join(COMMANDS)}|srun|sbatch|"
    r"mpirun|bash|sh|curl|wget|ssh|sshpass|scp|mysql|psql|redis-cli|docker|wandb|huggingface-cli|hf"
)
LAUNCHER = re.compile(
    rf"(?<![\w.-])(?:{_LAUNCHERS})(?:\.exe)? (?!-m pip\b)"
    rf"(?=(?:(?:{_VERBS}) )?(?:--?[A-Za-z]|\S{{1,300}}\.(?:py|sh|ya?ml)\b)|(?:auth )?login \S)"
)
# Where a message repeats a command. It runs to the end of the line, or of the quotes around it.
COMMAND = re.compile(
    r"(?<=Command ['\"])(?![\[(]).+?(?=['\"] (?:returned|died|timed)|$)"
    rf"|(?:(?<=unrecognized arguments: )|(?<=`)(?=\.{{0,2}}/\S{{1,300}} )|(?={LAUNCHER.pattern}))[^\n`]+",
    re.MULTILINE,
)
LIST = re.compile(  # of strings, as Python prints it; it may be cut short
    r"""[\[(] (?:(?:'[^'\n]*'|"(?:\\.|[^"\\\n])*"),[ ]?)* (?:'[^'\n]*(?:'|$)|"(?:\\.|[^"\\\n])*(?:"|$))""",
    re.MULTILINE | re.VERBOSE,
)
BEFORE_A_COMMAND = re.compile(r"(?i:command|cmd|argv|args|overrides)\W{1,4}$")
# Their flags are the evidence when a kernel does not compile, and come from a library and not from the user.
BUILD_TOOL = re.compile(
    r"""[\[(]['"](?:[^'"]{0,300}[/\\])?
    (?:[\w-]{0,40}(?:gcc|g\+\+|c\+\+)|cc|clang|cl|nvcc|ptxas|ninja|make|cmake|ld|ldconfig|which|where)
    (?:-\d+)?(?i:\.exe)?['"]""",
    re.VERBOSE,
)
BEFORE_A_PACKAGE = re.compile(r"\b(?:pip3?|conda|apt|apt-get) install(?: [\w.=<>-]{1,40}){0,6} $")

_VALUE = (
    r"""(?P<value>'[^'\n]{0,500}(?:'|$)|"[^"\n]{0,500}(?:"|$)"""
    r"""|(?![\[{(<=]|[\w.]{1,80}\((?:\w{1,80}=|\)))[^\s'"`]{0,500}[^\s'"`,;.:)\]}])"""
)
_NAME = r"[A-Za-z_][\w.-]{0,80}"
# name=value, 'name': value, --name value, and a line of YAML.
SETTINGS = (
    re.compile(rf"(?<![\w.<-])(?P<key>(?:--)?{_NAME})(?:['\"]\])?(?:=| = (?=b?['\"]))b?(?=\S){_VALUE}", re.MULTILINE),
    re.compile(rf"(?P<quote>['\"])(?P<key>{_NAME})(?P=quote): ?b?{_VALUE}", re.MULTILINE),
    re.compile(rf"(?<![\w-])(?P<key>--{_NAME}) (?!-){_VALUE}", re.MULTILINE),
    re.compile(rf"^[ \t]{{0,40}}(?P<key>[a-z]+_[a-z_]{{1,60}}): {_VALUE}$", re.MULTILINE),
)
# A label in a sentence: `password: x`, `API key provided: x`, `the token is 'x'`.
LABELLED = re.compile(
    rf"(?<![\w.<-])(?=(?P<key>(?i:api |access |secret |license )?{_NAME})"
    rf"(?P<joint>(?: (?:provided|given|is|was))?(?: ?[:=] | )){_VALUE})",
    re.MULTILINE,
)


@lru_cache(maxsize=1024)
def words_of(name: str) -> str:
    """A setting's name in one spelling: hub_token for --hub-token, hubToken and HUB_TOKEN."""
    return "_".join(pieces(name[-100:])).lower()


def is_secret_name(name: str) -> bool:
    """pad_token, text_key and pin_memory are no secrets."""
    return name not in ("PWD", "OLDPWD") and bool(_SECRET_NAME.search(words_of(name)))
