"""Takes what is private out of anything that may be posted. Each field is treated by where its text comes from.

A field that is not listed here is taken for quoted text, which may hold anything. So a new field is private by default.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from envdoctor.model.bug_report import BugReport
from envdoctor.model.comparison import Comparison, Difference, Effect, Variant
from envdoctor.model.environment import RECORDED_VARIABLES, Environment, Gpu, Origin, TorchBuild, UnmetRequirement
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.installs import BinaryFault, Damage
from envdoctor.model.nodes import JointResult, NodeFinding, NodeGroup, NodesReport
from envdoctor.model.plan import Change, Plan
from envdoctor.model.probe import Experiment, ProbeResult
from envdoctor.model.report import Report
from envdoctor.redaction.paths import is_rooted
from envdoctor.redaction.shipped_words import shipped_rule_texts
from envdoctor.redaction.text import Redactor

Data = TypeVar("Data")


class Kind(Enum):
    QUOTED = auto()  # from a log, a file or another program, alone or within envdoctor's words
    ADVICE = auto()  # envdoctor's own sentences
    FACT = auto()  # a version, a package or a choice: compared and looked up, and read back by --from
    RULE_ID = auto()
    COMMIT = auto()
    MODEL = auto()
    LABEL = auto()  # a node, or an input of diff: the report is of no use without its name
    COMMAND = auto()
    CONFIG = auto()
    CONTEXT = auto()  # never shown


_FIELDS: dict[type, dict[Kind, str]] = {
    BugReport: {Kind.COMMAND: "launch", Kind.CONFIG: "accelerate_config", Kind.CONTEXT: "context"},
    Report: {Kind.FACT: "envdoctor data_date job job_assumed"},
    Environment: {
        Kind.FACT: "python machine glibc driver driver_cuda compat_driver nvcc variables packages absent "
        "bitsandbytes_cuda imported script_imports not_imported maybe_imported conflicts"
    },
    Gpu: {Kind.FACT: "name"},
    TorchBuild: {Kind.FACT: "version architectures"},
    Origin: {Kind.COMMIT: "commit"},
    UnmetRequirement: {Kind.FACT: "package needs specifier"},
    BinaryFault: {Kind.FACT: "package needs breaks"},
    Damage: {Kind.FACT: "package versions breaks"},
    Finding: {Kind.RULE_ID: "id also", Kind.ADVICE: "explanation sources"},
    Fix: {Kind.ADVICE: "summary index_url env env_add", Kind.FACT: "install remove keep rebuild set"},
    ProbeResult: {Kind.FACT: "name device exercised"},
    Experiment: {Kind.FACT: "failing"},
    Plan: {Kind.FACT: "install remove", Kind.ADVICE: "index_url"},
    Change: {Kind.FACT: "package before after"},
    Comparison: {Kind.LABEL: "groups"},
    Difference: {Kind.FACT: "fact"},
    Variant: {Kind.FACT: "value", Kind.LABEL: "inputs"},
    Effect: {Kind.RULE_ID: "id", Kind.LABEL: "inputs"},
    NodesReport: {Kind.LABEL: "nodes silent"},
    NodeGroup: {Kind.LABEL: "nodes"},
    NodeFinding: {Kind.LABEL: "nodes"},
    JointResult: {Kind.LABEL: "nodes"},
}
_WITHHELD = " (the command holds private details; --format text shows it)"


def redacted(data: Data) -> Data:
    """A copy of structs, dicts and tuples with private text replaced by marks such as `<user>`."""
    texts: dict[Kind, dict[str, None]] = defaultdict(dict)  # dicts keep the order, so that the result is repeatable

    def note(text: str, kind: Kind) -> str:
        texts[kind][text] = None
        return text

    _mapped(data, Kind.QUOTED, note)
    facts = {*texts[Kind.FACT], *texts[Kind.LABEL], *texts[Kind.COMMIT]}
    facts |= {label.partition(".")[0] for label in texts[Kind.LABEL]}  # a node's short name
    everything = [text for found in texts.values() for text in found]
    redactor = Redactor(everything, {fact for fact in facts if "/" not in fact and "\\" not in fact}, texts[Kind.MODEL])
    commands = {text: redactor.settings.command(text) for text in texts[Kind.COMMAND]}
    configs = {text: redactor.settings.config(text) for text in texts[Kind.CONFIG] if text}
    redactor.remember_hidden_values()
    shipped = {text for rule_id in texts[Kind.RULE_ID] for text in shipped_rule_texts(rule_id)}
    labels = _distinct({text: redactor.paths.reduced(text) if is_rooted(text) else text for text in texts[Kind.LABEL]})
    treatments: dict[Kind, Callable[[str], str]] = {
        Kind.QUOTED: redactor.quoted,
        Kind.ADVICE: redactor.advice,
        Kind.FACT: redactor.fact,
        Kind.RULE_ID: redactor.fact,
        Kind.COMMIT: lambda text: text if re.fullmatch(r"[0-9a-f]{6,40}", text) else redactor.quoted(text),
        Kind.MODEL: lambda text: redactor.checked(redactor.paths.model(text)),
        Kind.LABEL: lambda text: redactor.without_names(labels[text]),
        Kind.COMMAND: lambda text: redactor.checked(commands[text]),
        Kind.CONFIG: lambda text: redactor.checked(configs.get(text, "")),
        Kind.CONTEXT: lambda _: "",
    }

    @cache
    def shown(text: str, kind: Kind) -> str:
        return text if text in shipped else treatments[kind](text)

    result: Data = _mapped(data, Kind.QUOTED, shown)
    return result


def _mapped(data: Any, kind: Kind, change: Callable[[str, Kind], str]) -> Any:
    if type(data) is str:
        return change(data, kind)
    if isinstance(data, Struct):
        return _mapped_struct(data, change)
    if isinstance(data, dict):
        return {
            _mapped(key, Kind.FACT, change): _mapped(
                value, Kind.MODEL if (kind, key) == (Kind.FACT, "model") else kind, change
            )
            for key, value in data.items()
        }
    if isinstance(data, tuple | list | set | frozenset):
        items = [_mapped(item, kind, change) for item in data]
        return type(data)(*items) if hasattr(data, "_fields") else type(data)(items)
    return data


def _mapped_struct(data: Struct, change: Callable[[str, Kind], str]) -> Struct:
    if isinstance(data, Environment) and data.variables:  # a report that was handed in may have any
        data = replace(
            data, variables={name: value for name, value in data.variables.items() if name in RECORDED_VARIABLES}
        )
    kinds = _kinds(type(data))
    fields = {name: _mapped(value, kinds.get(name, Kind.QUOTED), change) for name, value in asdict(data).items()}
    if isinstance(data, Difference) and data.fact == "model":
        pairs = zip(data.values, fields["values"], strict=True)
        fields["values"] = tuple(replace(shown, value=change(each.value, Kind.MODEL)) for each, shown in pairs)
    result = type(data)(**fields)
    if (
        isinstance(data, Fix)
        and isinstance(result, Fix)
        and replace(result, summary=data.summary, set=data.set) != data
    ):
        # Half a command can do harm: it may uninstall what it then cannot install, or set a path that is not there.
        return Fix(result.summary + _WITHHELD, set=result.set, manual=True)
    return result


@cache
def _kinds(struct: type) -> dict[str, Kind]:
    tables = (_FIELDS.get(base, {}) for base in struct.__mro__)
    return {name: kind for table in tables for kind, names in table.items() for name in names.split()}


def _distinct(shown: dict[str, str]) -> dict[str, str]:
    """Inputs whose paths are reduced to the same are numbered."""
    counts = Counter(shown.values())
    return {
        text: each if counts[each] == 1 else f"{each} ({number})"
        for number, (text, each) in enumerate(shown.items(), 1)
    }
