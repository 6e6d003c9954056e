"""How to change the user's own code, where it asks for what a library lacks."""

from envdoctor.apidrift.findings import messages as words
from envdoctor.apidrift.findings.ranges import provider_of
from envdoctor.apidrift.model import Break, Step, top
from envdoctor.apidrift.record.releases import history
from envdoctor.apidrift.record.spelling import accepted, meant, stack_on_record
from envdoctor.apidrift.walk.names import Found
from envdoctor.apidrift.walk.stack import Stack
from envdoctor.libraries.layout import layout
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix


def edit(found: Break, environment: Environment) -> Fix:
    if found.step.keyword:
        advice = keyword_advice(found.step, environment)
    else:
        advice = _for_name(found, stack_on_record(found.provider, environment))
    return Fix(advice + f" in {words.place_of(found)}" * bool(found.step.line))


def keyword_advice(step: Step, environment: Environment) -> str:
    old, callee = step.keyword, step.target.removesuffix(".__init__")
    stack = stack_on_record(top(callee), environment)
    taken = accepted(stack, callee)
    # A keyword that some release took is spelt right, however like another it looks.
    intended = old if provider_of(step, environment)[1] else meant(old, taken) or old
    new, _, value = layout().renamed.get(intended, intended).partition("=")
    if intended in taken - {old}:
        return f"Write {intended}= in place of {old}="
    if new in taken - {old} and value:
        return f"Write {new}={value} in place of {old}=True (drop it if False)"
    if new in taken - {old}:
        return f"Write {new}= in place of {old}="
    config = f"trl.{callee.rpartition('.')[2].removesuffix('Trainer')}Config"  # TRL moved its trainers' options there
    for keyword in (old, new) if callee.startswith("trl.") and callee.endswith("Trainer") else ():
        if keyword in accepted(stack, config):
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
