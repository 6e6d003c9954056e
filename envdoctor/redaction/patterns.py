"""The patterns of private text. A group called `name` is the private part of a match.

Every repeat is bounded or starts at a boundary, so that a search takes linear time.
"""

import re
from functools import lru_cache

from envdoctor.frameworks import COMMANDS
from envdoctor.redaction.shipped_words import pieces

# The names of settings whose values are private. These two are matched against a name in snake case.
_SECRET_NAME = re.compile(
    r"""
    (?: secrets? | passw(?:or)?ds? | passphrase | passcode | credentials? | apikey | authtoken | accesstoken
      # These count only as whole words.
      | (?:^|_) (?:creds|pass|pwd?|otp|totp|cookies?|authorization|auth|bearer|webhook|dsn|sas|pin|pincode)
      # A key counts only with its purpose: text_key is a column of a data set.
      | (?:api|access|secret|private|account|license|encryption|signing|ssh|subscription|app|wandb|openai|hf|hub)_key
      # A token counts unless it is one of a tokenizer's.
      | (?:^|_)
        (?<!pad_) (?<!eos_) (?<!bos_) (?<!unk_) (?<!sep_) (?<!cls_) (?<!mask_) (?<!per_) (?<!next_) (?<!image_)
        (?<!video_) (?<!audio_) (?<!start_) (?<!end_) (?<!stop_) (?<!special_) (?<!eot_) (?<!first_) (?<!last_)
        token
    ) (?:_(?:code|value|hash|\d+))? $
    | access_key_id $
    | (?:^|_) (?:secrets|credentials|auth) _ (?!type|mode)  # anything in a section of that name
    """,
    re.VERBOSE,
)
IDENTITY_NAME = re.compile(
    r"(?:^|_)(?:user|username|logname|login|owner|author|entity|account|e?_?mail|org|organization|team|tenant|project|"
    r"partition|bucket|host|hosts|hostname|addr|address|ip|endpoint|nodelist|"
    r"(?:user|run|job|exp|experiment|project|host|node)_name|(?:user|account|hub_model|project)_id)$"
)

# What identifies a device or a cloud account.
_GPU_UUID = re.compile(r"\b(?:GPU|MIG)-(?:GPU-)?(?P<name>[0-9a-f]{8}(?:-[0-9a-f]{1,12}){0,4})")
_UUID = re.compile(r"(?<![0-9a-z])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![0-9a-z])", re.IGNORECASE)
_SERIAL_NUMBER = re.compile(
    r"(?i:\bserial(?:[ _]?n(?:umber|o\.?))?|\bS/N)['\"]?[ :=#]{1,40}['\"]?(?P<name>(?=\w*\d)\w{6,})"
)
_MAC_ADDRESS = re.compile(r"(?<![\w:-])[0-9a-f]{2}([:-])[0-9a-f]{2}(?:\1[0-9a-f]{2}){4}(?![\w:-])", re.IGNORECASE)
_AWS_RESOURCE = re.compile(r"\barn:aws[\w-]{0,10}:[\w-]{1,40}:(?P<name>[^\s'\",)]+)")
IDENTIFIERS = (  # each with the placeholder that replaces it
    (_GPU_UUID, "<uuid>"),
    (_UUID, "<uuid>"),
    (_SERIAL_NUMBER, "<serial>"),
    (_MAC_ADDRESS, "<mac>"),
    (_AWS_RESOURCE, "<hidden>"),
)

# Addresses.
USER_AT_HOST = re.compile(
    r"""
    (?<![\w.+/>-]) (?P<user>[\w.+-]{1,64}) @
    (?P<host>
        (?:[\w-]{1,63}\.){1,8} [A-Za-z]{2,20}\b                      # a domain, as in a mail address
      | \d{1,3} (?:\.\d{1,3}){3}
      | [A-Za-z0-9][\w.-]{0,100} (?= :[~/ ] | [ ][\w~.-]{1,100}\] )  # in scp, or at a shell's prompt
      | [a-z][a-z-]{1,40} \d [\w-]{0,20} (?![\w.])                   # a numbered machine
    )
    (?P<path> :[A-Za-z][\w./-]* )?                                   # as in git@host:team/repository
    """,
    re.VERBOSE,
)
URL_QUERY = re.compile(r"(?<=[\w/.])\?(?P<name>(?:[\w.%-]{1,100}&){0,20}[\w.%-]{1,100}=[^\s'\")]+)")
IPV4 = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?![\w+]|\.\w)")
IPV6 = re.compile(r"(?<![\w:])[0-9A-Fa-f]{1,4}(?::[0-9A-Fa-f]{0,4}){2,7}(?![\w:])")
# The releases of CUDA's libraries, which prose may give with no name before them. 10.x is a private network.
CUDA_LIBRARY_VERSION = re.compile(r"(?:[89]|1[1-3])\.[12]?\d\.\d\.\d+(?!:\d|\d)")
BEFORE_AN_ADDRESS = re.compile(r"(?:\bip|addr\w*|host|endpoint|connect\w* to|@|//|\d:)\W{0,4}$", re.IGNORECASE)
BEFORE_A_VERSION = re.compile(
    r"(?:[=<>~!]=|[\w,][<>]"  # a comparison, or a word for a version or a package that has four numbers
    r"|(?:version|nvidia[_-]|cu(?:da|dnn|blas|fft|rand|solver|sparse|file|pti)|opencv|tensorrt|types-|mkl|ninja)"
    r"[\w-]*['\"]?[ :=(-]{0,20}['\"]?)$",
    re.IGNORECASE,
)
DOMAIN = re.compile(
    r"(?<![\w.\\-])(?<!\w/)(?:[A-Za-z0-9][A-Za-z0-9-]{0,62}\.){1,8}"
    r"(?:com|net|org|io|ai|co|dev|app|cloud|edu|gov|mil|internal|intra|intranet|corp|lan|local|localdomain|cluster|svc|"
    r"at|au|be|br|ca|ch|cn|cz|de|dk|es|eu|fi|fr|hk|il|in|it|jp|kr|nl|no|nz|ru|se|sg|tw|uk|us)(?![\w(-]|\.\w)"
)

# Where a user's name stands.
_USER_IN_HOME = re.compile(r"(?<![\w-])(?:home\d?|homes|[Uu]sers)[/\\]{1,2}(?P<name>\w[\w.@-]{1,60})(?=[/\\])")
_USER_IN_VARIABLE = re.compile(
    r"(?:\b(?:USER|LOGNAME|USERNAME|SLURM_JOB_USER)=|(?i:logged in as):? )(?P<name>\w[\w.-]*\w)"
)
_USER_IN_TEMPORARY_FOLDER = re.compile(r"(?:torchinductor_|pytest-of-)(?P<name>\w[\w.-]*\w)")
_QUOTED_USER = re.compile(r"\b(?i:user|username|owner|account|role):? \\?['\"`](?P<name>\w[\w.@ -]{0,60})\\?['\"`]")
USERS = (_USER_IN_HOME, _USER_IN_VARIABLE, _USER_IN_TEMPORARY_FOLDER, _QUOTED_USER)

# Where a host's name stands.
_HOST = r"[A-Za-z0-9][\w.-]{0,100}(?<![.-])"
_HOST_IN_NCCL_LOG = re.compile(rf"(?<![\w.-])(?P<name>{_HOST}):\d+:\d+ \[\d+\] (?:NCCL|\w+[/.])")
_LABELLED_HOST = re.compile(
    rf"""
    (?: ^[ \t]{{0,20}} host [ ]{{0,20}} :[ ]         # in torchrun's summary of a failure
      | \b(?i:hostname) ['"]? [ ]?[:=][ ]? ['"]?
      | \bhost= ['"]?
      | \b(?i:host|host[ ]name|server|node) [ ]['"]
    ) (?P<name>{_HOST})
    """,
    re.MULTILINE | re.VERBOSE,
)
_HOST_IN_SLURM_ERROR = re.compile(rf"(?:srun: error: |slurmstepd-)(?P<name>{_HOST}): (?:task|error)")
_HOST_OF_CANCELLED_JOB = re.compile(rf" ON (?P<name>{_HOST}) CANCELLED")
# <host><port> and [host]:port
_BRACKETED_HOST = re.compile(r"(?:<(?!ip>)|\[)(?P<name>[A-Za-z][\w.-]{0,100})(?:><\d+>|\]:\d{4,5}\b)")
_HOST_IN_OPEN_MPI_LOG = re.compile(r"\[(?P<name>[A-Za-z][A-Za-z\d-]{0,60}):\d{3,7}\] ")
_HOST_IN_SOCKET_ADDRESS = re.compile(r"(?: of \(|connect to \(|\(')(?P<name>[A-Za-z][\w.-]{0,100})'?, \d{4,5}\)")
_HOST_WITH_PORT = re.compile(
    r"(?i:\b(?:to|at|on|from|host|node|server|peer)) (?P<name>[A-Za-z][A-Za-z\d-]{2,60}):\d{4,5}\b"
)
_NUMBERED_HOST = re.compile(
    r"""
    (?i:\b(?:host|hostname|node|server|machine|pod|on)) :? [ ]
    (?P<name>
        (?:[a-z][a-z\d]{0,20}-){1,6} [a-z]{0,10} \d{2,} [a-z\d-]{0,20}  # in several parts, with hyphens
      | [a-z]{1,12} \d{3,8}                                             # one word and a number
    )
    (?![\w/-]|\.\w)
    """,
    re.VERBOSE,
)
_AWS_OR_CRAY_HOST = re.compile(r"(?<![\w-])(?P<name>ip(?:-\d{1,3}){4}|nid\d{4,8})(?![\w-])")
HOSTS = (
    _HOST_IN_NCCL_LOG,
    _LABELLED_HOST,
    _HOST_IN_SLURM_ERROR,
    _HOST_OF_CANCELLED_JOB,
    _BRACKETED_HOST,
    _HOST_IN_OPEN_MPI_LOG,
    _HOST_IN_SOCKET_ADDRESS,
    _HOST_WITH_PORT,
    _NUMBERED_HOST,
    _AWS_OR_CRAY_HOST,
)

# What is hidden unless it is made of known words.
_RESOURCE_NAME = re.compile(
    r"\b(?i:bucket|entity|project|workspace|organization|tenant|dataset|database|experiment):? "
    r"(?:['\"`]|(?=[A-Za-z]{1,60}[\d/_-]))(?P<name>\w[\w./-]{0,200}\w)"
)
_QUOTED_PASSWORD = re.compile(
    r"""
    (?<=['"]) (?=\S{0,40}[a-z]) (?=\S{0,40}\d)            # it has a letter, a digit
    (?P<name> \w{1,30} [#!$%&*^] [\w#!$%&*^@]{0,30} )     # and a symbol
    (?=['"])
    """,
    re.VERBOSE,
)
PRIVATE_NAMES = (_RESOURCE_NAME, _QUOTED_PASSWORD)

# Commands within a message.
_VERBS = "|".join(dict.fromkeys(("launch", *(verb for command in COMMANDS.values() for verb in command.verbs))))
_LAUNCHERS = (
    rf"python[\d.]{{0,5}}|torchrun|deepspeed|accelerate(?= launch)|{'|'.join(COMMANDS)}|srun|sbatch|"
    r"mpirun|bash|sh|curl|wget|ssh|sshpass|scp|mysql|psql|redis-cli|docker|wandb|huggingface-cli|hf"
)
# A program's name counts as a command only before a flag, a script, a config or a login.
LAUNCHER = re.compile(
    rf"(?<![\w.-])(?:{_LAUNCHERS})(?:\.exe)? (?!-m pip\b)"
    rf"(?=(?:(?:{_VERBS}) )?(?:--?[A-Za-z]|\S{{1,300}}\.(?:py|sh|ya?ml)\b)|(?:auth )?login \S)"
)
_IN_SUBPROCESS_ERROR = r"(?<=Command ['\"])(?![\[(]).+?(?=['\"] (?:returned|died|timed)|$)"
_START_OF_COMMAND = rf"(?<=unrecognized arguments: )|(?<=`)(?=\.{{0,2}}/\S{{1,300}} )|(?={LAUNCHER.pattern})"
# Where a message repeats a command. It runs to the end of the line, or of the quotes around it.
COMMAND = re.compile(rf"{_IN_SUBPROCESS_ERROR}|(?:{_START_OF_COMMAND})[^\n`]+", re.MULTILINE)
# A string as Python prints it, where a backslash may escape its own quote. It may be cut short.
PRINTED_STRING = r"""'(?:\\.|[^'\\\n])*(?:'|\\?$)|"(?:\\.|[^"\\\n])*(?:"|\\?$)"""
STRING_LIST = re.compile(rf"[\[(](?:(?:{PRINTED_STRING}), ?)*(?:{PRINTED_STRING})", re.MULTILINE)
BEFORE_A_COMMAND = re.compile(r"(?i:command|cmd|argv|args|overrides)\W{1,4}$")
# Their flags are the evidence when a kernel does not compile, and come from a library and not from the user.
BUILD_TOOL = re.compile(
    r"""
    [\[(] ['"] (?:[^'"]{0,300}[/\\])?
    (?: [\w-]{0,40}(?:gcc|g\+\+|c\+\+) | cc | clang | cl | nvcc | ptxas | ninja | make | cmake | ld | ldconfig
      | which | where )
    (?:-\d+)? (?i:\.exe)? ['"]
    """,
    re.VERBOSE,
)
BEFORE_A_PACKAGE = re.compile(r"\b(?:pip3?|conda|apt|apt-get) install(?: [\w.=<>-]{1,40}){0,6} $")

# Settings within a message. Each has the groups `key` and `value`.
_QUOTED_VALUE = r"""'[^'\n]{0,500}(?:'|$)|"[^"\n]{0,500}(?:"|$)"""
_START_OF_CONTAINER = r"[\[{(<=]|[\w.]{1,80}\((?:\w{1,80}=|\))"  # its items are matched one by one
_BARE_VALUE = r"""[^\s'"`]{0,500}[^\s'"`,;.:)\]}]"""  # without the punctuation after it
_VALUE = rf"(?P<value>{_QUOTED_VALUE}|(?!{_START_OF_CONTAINER}){_BARE_VALUE})"
_KEY = r"[A-Za-z_][\w.-]{0,80}"
_ASSIGNMENT = re.compile(
    rf"(?<![\w.<-])(?P<key>(?:--)?{_KEY})(?:['\"]\])?(?:=| = (?=b?['\"]))b?(?=\S){_VALUE}", re.MULTILINE
)
_DICT_ITEM = re.compile(rf"(?P<quote>['\"])(?P<key>{_KEY})(?P=quote): ?b?{_VALUE}", re.MULTILINE)
_FLAG_WITH_VALUE = re.compile(rf"(?<![\w-])(?P<key>--{_KEY}) (?!-){_VALUE}", re.MULTILINE)
_YAML_LINE = re.compile(rf"^[ \t]{{0,40}}(?P<key>[a-z]+_[a-z_]{{1,60}}): {_VALUE}$", re.MULTILINE)
SETTINGS = (_ASSIGNMENT, _DICT_ITEM, _FLAG_WITH_VALUE, _YAML_LINE)
# A label in a sentence: `password: x`, `API key provided: x`, `the token is 'x'`.
LABELLED_VALUE = re.compile(
    rf"(?<![\w.<-])(?=(?P<key>(?i:api |access |secret |license )?{_KEY})"
    rf"(?P<joint>(?: (?:provided|given|is|was))?(?: ?[:=] | )){_VALUE})",
    re.MULTILINE,
)


@lru_cache(maxsize=1024)
def snake_case(name: str) -> str:
    """A setting's name in one spelling: hub_token for --hub-token, hubToken and HUB_TOKEN."""
    return "_".join(pieces(name[-100:])).lower()


def is_secret_name(name: str) -> bool:
    """Whether a setting of this name holds a secret. pad_token, text_key and pin_memory do not."""
    return name not in ("PWD", "OLDPWD") and bool(_SECRET_NAME.search(snake_case(name)))
