"""Fixes that edit the user's own code, config or flags, where those use something that a library lacks."""

from envdoctor.apidrift.findings.messages import location, spell_assignment, spell_keyword
from envdoctor.apidrift.findings.ranges import deciding_releases
from envdoctor.apidrift.model import ApiUse, Incompatibility, UseOrigin, top_module
from envdoctor.apidrift.record.keywords import accepted_keywords, closest_recorded_stack, correct_spelling
from envdoctor.apidrift.record.releases import history
from envdoctor.apidrift.walk.names import Found
from envdoctor.libraries.layout import layout
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix


def edit_fix(problem: Incompatibility, environment: Environment) -> Fix:
    """Returns the fix that says what to write in place of the failing use, and where."""
    where = f" in {location(problem)}" if problem.use.line else ""
    if problem.use.keyword:
        return Fix(keyword_advice(problem.use, problem.origin, environment, where))
    if replacement := _replacement_path(problem, environment):
        return Fix(f"Use {replacement} in place of {problem.path}{where}")
    return Fix(f"Stop using {problem.path}{where}")


def keyword_advice(use: ApiUse, origin: UseOrigin, environment: Environment, where: str = "") -> str:
    """Returns a sentence that says what to write in place of a rejected keyword. `where` is " in FILE, line N"."""
    old, callee = use.keyword, use.callee
    stack = closest_recorded_stack(top_module(callee), environment)
    accepted = accepted_keywords(stack, callee)
    # A keyword that some release accepted is spelt correctly, however much it looks like another.
    was_ever_accepted = bool(deciding_releases(use, environment).compatible)
    intended = old if was_ever_accepted else correct_spelling(old, accepted) or old
    new, _, value = layout().renamed.get(intended, intended).partition("=")
    if intended in accepted - {old}:
        return f"Write {spell_keyword(intended, origin)} in place of {spell_keyword(old, origin)}{where}"
    if new in accepted - {old} and value:
        switched_on = spell_assignment(old, "True" if origin is UseOrigin.CODE else "true", origin)
        return f"Write {spell_assignment(new, value, origin)} in place of {switched_on}{where} (if false, remove it)"
    if new in accepted - {old}:
        return f"Write {spell_keyword(new, origin)} in place of {spell_keyword(old, origin)}{where}"
    if callee.startswith("trl.") and callee.endswith("Trainer"):  # TRL moved its trainers' options to their configs
        trainer = callee.rpartition(".")[2]
        config = trainer.removesuffix("Trainer") + "Config"
        in_config = accepted_keywords(stack, f"trl.{config}")
        if old in in_config:
            return f"Move {old}= from {trainer} to {config}{where}"
        if new in in_config:
            return f"Pass {new}= to {config}, instead of {old}= to {trainer}{where}"
    return f"Remove {spell_keyword(old, origin)}{where}"


def _replacement_path(problem: Incompatibility, environment: Environment) -> str | None:
    """Returns the known successor of a missing name, or else the shortest path at which its library now has it."""
    if "." in problem.path and problem.path in layout().renamed:
        return layout().renamed[problem.path]
    if problem.use.kind != "import" or (record := history(problem.provider)) is None:
        return None
    stack = closest_recorded_stack(problem.provider, environment)
    name = problem.path.rpartition(".")[2]
    paths = []
    for module in record.modules_mentioning(name):
        found = stack.look_up(f"{module}.{name}")
        if isinstance(found, Found) and found.symbol.kind in ("class", "dataclass", "function"):
            paths.append(f"{module}.{name}")
    return min(paths, key=len, default=None)
