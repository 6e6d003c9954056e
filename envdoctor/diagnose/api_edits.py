"""How to change code that uses what a library has dropped."""

from envdoctor.diagnose.api_words import place_of
from envdoctor.knowledge.api.catalogue import history
from envdoctor.knowledge.api.layout import layout
from envdoctor.knowledge.api.names import Found
from envdoctor.knowledge.api.recorded import recorded_stack
from envdoctor.knowledge.api.stack import Stack, version_of
from envdoctor.model.api import Break, Step
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix


def edit_for(found: Break, environment: Environment) -> Fix:
    known = history(found.provider)
    is_known = known is None or known.positions(version_of(found.provider, environment))
    stack = recorded_stack(
        environment, {}, None if is_known or not known else {found.provider: len(known.versions) - 1}
    )
    advice = _for_keyword(found.step, stack) if found.step.keyword else _for_name(found, stack)
    return Fix(advice + f" in {place_of(found)}" * bool(found.step.line))


def _for_keyword(step: Step, stack: Stack) -> str:
    old, callee = step.keyword, step.target.removesuffix(".__init__")
    new = layout().renamed.get(old, old)

    def takes(target: str, keyword: str) -> bool:
        exists = isinstance(stack.look_up(target, False), Found)
        return exists and stack.failure(Step("keyword", target, keyword=keyword, seen=True)) is None

    if new != old and takes(callee, new):
        return f"Write {new}= in place of {old}="
    config = f"trl.{callee.rpartition('.')[2].removesuffix('Trainer')}Config"  # TRL moved its trainers' options there
    for keyword in (old, new) if callee.startswith("trl.") and callee.endswith("Trainer") else ():
        if takes(config, keyword):
            return f"Give {keyword}= to {config.partition('.')[2]}, and no {old}= to the trainer"
    return f"Do without {old}="


def _for_name(found: Break, stack: Stack) -> str:
    name, known = found.missing.rpartition(".")[2], history(found.provider)
    new = layout().renamed.get(found.missing) if "." in found.missing else None
    for module in known.modules_mentioning(name) if known and found.step.kind == "import" and not new else ():
        home = stack.look_up(f"{module}.{name}", False)
        if isinstance(home, Found) and home.offer.kind in ("class", "dataclass", "function"):
            new = min(new or f"{module}.{name}", f"{module}.{name}", key=len)
    return f"Use {new} in place of {found.missing}" if new else f"Do without {found.missing}"
