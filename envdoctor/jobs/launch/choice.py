"""Picks the training among the launches of a script. Around it there is often a download, a merge or an evaluation."""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.frameworks.shared.framework import OTHER_LAUNCHER
from envdoctor.jobs.launch.launchers import TRAINING_FLAGS, Launch
from envdoctor.jobs.shell.words import MORE, UNKNOWN
from envdoctor.model.settings import Settings

_TRAINING = re.compile(r"train|tun(e|ing)|sft|[dkp][pt]o|grpo|lora|run_", re.IGNORECASE)
_CHORE = re.compile(r"eval|merge|convert|download|prep|infer|export|serve|test|tokeni[sz]e|upload", re.IGNORECASE)


class Candidate(NamedTuple):
    launch: Launch
    certain: bool  # it depends on no test whose result is unknown


def choose_launch(candidates: Sequence[Candidate]) -> Launch | None:
    """The launch that looks most like training. Of several that exclude each other, only what they share is kept."""
    if not candidates:
        return None
    launch, certain = max(candidates, key=_likeness_to_training)
    peers = [each for each in candidates if _trains(each.launch) == _trains(launch) and _differ(each.launch, launch)]
    source = launch.source
    if not certain and (alternatives := [each.launch for each in peers if not each.certain]):
        gap = f"Which of its launches {source} starts is decided as it runs, so only what they share was read"
        return replace(_shared(launch, alternatives), gaps=(*launch.gaps, gap))
    if peers and _trains(launch):
        which = f"that of {launch.script}" if all(each.launch.script != launch.script for each in peers) else "one"
        return replace(launch, gaps=(*launch.gaps, f"There are several trainings in {source}; only {which} was read"))
    return launch


def _trains(launch: Launch) -> bool:
    name = PurePath(launch.script or "").name
    if launch.dialect or not launch.script or not launch.arguments.keys().isdisjoint(TRAINING_FLAGS):
        return True
    return bool((_TRAINING.search(launch.script) or launch.launcher != "python") and not _CHORE.search(name))


def _likeness_to_training(candidate: Candidate) -> tuple[bool, bool, bool, bool, int]:
    launch = candidate.launch
    named = not launch.script or bool(_TRAINING.search(PurePath(launch.script).name))
    return _trains(launch), named, launch.launcher != "python", candidate.certain, len(launch.arguments)


def _differ(one: Launch, other: Launch) -> bool:
    return replace(one, start=other.start) != other or one.variables != other.variables


def _shared(launch: Launch, others: Sequence[Launch]) -> Launch:
    for other in others:
        if (other.script, other.dialect) != (launch.script, launch.dialect):
            return Launch(start=launch.start, launcher=OTHER_LAUNCHER)
        hidden = other.arguments.keys() != launch.arguments.keys() or other.positional != launch.positional
        positional = [word for word in launch.positional if word in other.positional and word != MORE]
        variables = dict.fromkeys(launch.variables.keys() | other.variables.keys(), UNKNOWN)
        variables |= launch.variables.items() & other.variables.items()
        same_way = (other.launcher, other.flags.keys(), other.wrappers) == (
            launch.launcher,
            launch.flags.keys(),
            launch.wrappers,
        )
        launch = replace(
            launch,
            start=replace(launch.start, variables=variables),
            launcher=launch.launcher if same_way else OTHER_LAUNCHER,
            flags=_shared_settings(launch.flags, other.flags),
            arguments=_shared_settings(launch.arguments, other.arguments),
            positional=(*positional, MORE) if hidden else launch.positional,
        )
    return launch


def _shared_settings(ours: Settings, theirs: Settings) -> Settings:
    both = {key: setting for key, setting in ours.items() if key in theirs}
    return {
        key: each if each.value == theirs[key].value else replace(each, value=UNKNOWN) for key, each in both.items()
    }
