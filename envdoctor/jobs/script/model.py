"""Which of a script's models is trained, and what the script does to its parameters."""

import ast
import re

from envdoctor.jobs.script.syntax import Call, ScriptTree

_LOADER = re.compile(r"(?!Peft)(AutoModel\w*|AutoPeftModel\w*|FastSentenceTransformer|\w+For[A-Z]\w+|\w+Model)")
_UPCASTERS = ("cast_mixed_precision_params", "cast_training_params")
_HOLDS_WEIGHTS = re.compile(r"model|module|layer|param|weight|lora|adapter", re.IGNORECASE)
_FREEZES = re.compile(r"(^|_)freeze(_|$)")


def trained_model(source: ScriptTree, trainer: Call | None) -> ast.expr | None:
    """What the trainer is given as its model."""
    if not trainer:
        return None
    given = source.keywords(trainer.node)
    return given.get("model_init") or given.get("model") or next(iter(trainer.node.args), None)


def loaders_of(source: ScriptTree, trainer: Call | None) -> list[Call]:
    """The `from_pretrained` calls that the trained model may come from."""
    loaders = [call for call in source.calls if call.name == "from_pretrained" and _is_model_class(call.path)]
    if model := trained_model(source, trainer):
        loaders = calls_behind(source, model, loaders)
    else:
        loaders = calls_behind(source, _optimized(source), loaders) or loaders
    # Later ones reload or merge what was trained.
    return [call for call in loaders if trainer and call.node.lineno <= trainer.node.lineno] or loaders


def is_traced(source: ScriptTree, trainer: Call | None, loaders: list[Call]) -> bool:
    """Does what is trained lead back to these loaders? Else they are merely all that the script has."""
    return bool(trained_model(source, trainer) or calls_behind(source, _optimized(source), loaders))


def _optimized(source: ScriptTree) -> ast.expr:
    """What a script without a trainer trains: the models whose parameters it lists, or else `model`."""
    listers = [call.node.func for call in source.calls if call.name in ("parameters", "named_parameters")]
    return ast.Tuple([method.value for method in listers if isinstance(method, ast.Attribute)] or [ast.Name("model")])


def _is_model_class(method: str) -> bool:
    return bool(_LOADER.fullmatch(method.rpartition(".")[0].rpartition(".")[2]))


def calls_behind(source: ScriptTree, start: ast.expr, calls: list[Call]) -> list[Call]:
    """Those of the calls that an expression leads back to, through assignments and the script's own functions."""
    ends = {call.node for call in calls}
    seen: set[ast.AST] = set()
    names: set[str] = set()
    pending: list[ast.AST] = [start]
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        if node in ends or (isinstance(node, ast.Attribute) and node.attr == "config"):
            continue  # a model built from another's config shares none of its weights
        if isinstance(node, ast.Name | ast.Attribute) and (name := source.path(node)) not in names:
            names.add(name)
            pending += source.origins.get(name, [])
        pending += ast.iter_child_nodes(node)
    return [call for call in calls if call.node in seen]


def upcasts(source: ScriptTree) -> bool:
    """May some parameters end up in fp32, whatever the model was loaded in?"""
    if any(isinstance(value, ast.Call) for value in source.assigned_to("data")):
        return True
    return any(call.name in _UPCASTERS or _casts_weights(source, call) for call in source.calls)


def _casts_weights(source: ScriptTree, call: Call) -> bool:
    given = [*call.node.args, *source.keywords(call.node).values()] if call.name in ("to", "type") else []
    if call.name != "float" and not any(source.value(each) in ("float32", "float") for each in given):
        return False
    receiver = call.path.rpartition(".")[0]
    # Only a module is cast in place, so a cast whose result is dropped, or is put back, may well be of one.
    in_place = call.node in source.statements or call.node in source.origins.get(receiver, [])
    return bool(receiver) and (in_place or bool(_HOLDS_WEIGHTS.search(receiver)))


def freezes(source: ScriptTree) -> bool:
    switches = source.assigned_to("requires_grad")
    for call in source.calls:
        if call.name == "requires_grad_":
            switches += [*call.node.args, *source.keywords(call.node).values()]
        elif _FREEZES.search(call.name):
            return True
    return any(source.value(each) is not True for each in switches)
