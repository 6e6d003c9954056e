"""Which of a job's settings count against the libraries, and which of them the job's parser is sure to refuse."""

from collections.abc import Sequence

from msgspec.structs import replace

from envdoctor.apidrift.model import Script, Step, top
from envdoctor.apidrift.parser import SettingsScript
from envdoctor.apidrift.record.releases import history
from envdoctor.apidrift.record.spelling import accepted, meant, stack_on_record
from envdoctor.apidrift.record.stack import serving
from envdoctor.apidrift.walk.stack import Stack, version_of
from envdoctor.model.environment import Environment
from envdoctor.model.versions import Placement, place

_BESIDE_A_TRL_CONFIG = ("trl.ModelConfig", "trl.ScriptArguments", "trl.DatasetMixtureConfig")
_OF_THE_LAUNCHER = ("fsdp_", "fp8_", "use_parallelism_config")  # its options that are, or look like, the trainer's
# Before 1.0, `trl` lets a config's key pass if any of its commands takes it.
_OF_OTHER_COMMANDS = (
    *(f"trl.{name}Config" for name in ("DPO", "GRPO", "KTO", "Reward", "RLOO")),
    "trl.scripts.vllm_serve.ScriptArguments",
)


def with_settings_placed(scripts: Sequence[Script], environment: Environment) -> list[Script]:
    return [_placed(each, environment) if isinstance(each, SettingsScript) else each for each in scripts]


def _placed(settings: SettingsScript, environment: Environment) -> Script:
    sure: list[Step] = []
    possible: list[Step] = []
    targets = {*settings.beside, *(step.target for step in settings.possible)}
    stack = stack_on_record("trl" if "trl" in map(top, targets) else "transformers", environment)
    if environment.lacks("transformers"):  # then they are another program's, or another check says so
        return Script(settings.name)
    for step in settings.possible:
        classes = (step.target, *(_BESIDE_A_TRL_CONFIG if settings.parser == "trl" else settings.beside))
        taken = {name: accepted(stack, name) for name in classes}
        if holder := next((name for name in classes if step.keyword in taken[name]), None):
            possible.append(replace(step, target=holder))  # the installed source may differ from the record
            continue
        # Only TRL's own command is known to have no other settings, and to use those classes.
        candidates = classes if settings.parser == "trl" else classes[:1]
        owner = next((name for name in candidates if _ever_took(replace(step, target=name), environment)), None)
        every = set[str]().union(*taken.values())
        is_refused = _is_refused(step, settings, every, stack, environment)
        if owner is None and is_refused and settings.parser == "trl" and (right := meant(step.keyword, every)):
            owner = next((name for name in classes if meant(step.keyword, taken[name]) == right), None)
        if owner:
            (sure if is_refused else possible).append(replace(step, target=owner))
    return Script(settings.name, tuple(sure), tuple(possible))


def _ever_took(step: Step, environment: Environment) -> bool:
    libraries = dict.fromkeys((top(step.target), "transformers"))
    return any(serving(replace(step, seen=True), library, environment) for library in libraries)


def _is_refused(step: Step, settings: SettingsScript, taken: set[str], stack: Stack, environment: Environment) -> bool:
    is_flag = not step.line
    if is_flag and sum(name.startswith(step.keyword) for name in taken) == 1:  # argparse takes it for an abbreviation
        return False
    if settings.parser != "trl":
        return settings.parser == "strict"
    known, version = history("trl"), version_of("trl", environment)
    if not (known and known.positions(version)) or step.keyword.startswith(_OF_THE_LAUNCHER):
        return False  # what it does not know goes to `accelerate launch`, which has those options

    def within(bounds: str) -> bool:
        return place(version, bounds) is Placement.INSIDE

    # Until 0.29 only `trl sft` passed such settings on to the launcher; the other commands dropped them.
    passes_on = within(">=0.29") or (step.target == "trl.SFTConfig" and within(">=0.19"))
    if is_flag:
        return passes_on or within(">=0.13,<0.18")
    return within(">=1") or (
        passes_on and not any(step.keyword in accepted(stack, name) for name in _OF_OTHER_COMMANDS)
    )
