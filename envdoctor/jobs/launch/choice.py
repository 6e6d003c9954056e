"""Picks the training among a script's launches, which often include a download, a merge or an evaluation."""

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
_NOT_TRAINING = re.compile(
    r"eval|merge|convert|download|prep|infer|export|serve|test|tokeni[sz]e|upload", re.IGNORECASE
)


class LaunchCandidate(NamedTuple):
    """A launch that a script may start."""

    launch: Launch
    certain: bool  # it depends on no test whose result is unknown


def choose_launch(candidates: Sequence[LaunchCandidate]) -> Launch | None:
    """Returns the launch that looks most like training. If it has alternatives, only what they share is kept."""
    if not candidates:
        return None
    launch, certain = max(candidates, key=_likeness_to_training)
    peers = [peer for peer in candidates if _trains(peer.launch) == _trains(launch) and _differ(peer.launch, launch)]
    source = launch.source
    if not certain and (alternatives := [peer.launch for peer in peers if not peer.certain]):
        gap = f"In {source}, one of several commands is chosen at run time, so only the settings they share were read"
        return replace(_shared(launch, alternatives), gaps=(*launch.gaps, gap))
    if peers and _trains(launch):
        is_named = launch.script and all(peer.launch.script != launch.script for peer in peers)
        which = f"the one that runs {launch.script}" if is_named else "one of them"
        return replace(
            launch, gaps=(*launch.gaps, f"There are several training runs in {source}; only {which} was read")
        )
    return launch


def _trains(launch: Launch) -> bool:
    if launch.dialect or not launch.script or not launch.arguments.keys().isdisjoint(TRAINING_FLAGS):
        return True
    if _NOT_TRAINING.search(PurePath(launch.script).name):
        return False
    return launch.launcher != "python" or bool(_TRAINING.search(launch.script))


def _likeness_to_training(candidate: LaunchCandidate) -> tuple[bool, bool, bool, bool, int]:
    launch = candidate.launch
    named_like_training = not launch.script or bool(_TRAINING.search(PurePath(launch.script).name))
    return _trains(launch), named_like_training, launch.launcher != "python", candidate.certain, len(launch.arguments)


def _differ(one: Launch, other: Launch) -> bool:
    return replace(one, start=other.start) != other or one.variables != other.variables


def _shared(launch: Launch, others: Sequence[Launch]) -> Launch:
    """Returns the launch with only what all the others agree on. The rest becomes unknown."""
    for other in others:
        if (other.script, other.dialect) != (launch.script, launch.dialect):
            return Launch(start=launch.start, launcher=OTHER_LAUNCHER)
        arguments_differ = other.arguments.keys() != launch.arguments.keys() or other.positional != launch.positional
        positional = [word for word in launch.positional if word in other.positional and word != MORE]
        variables = dict.fromkeys(launch.variables.keys() | other.variables.keys(), UNKNOWN)
        variables |= launch.variables.items() & other.variables.items()
        same_launcher = (
            other.launcher == launch.launcher
            and other.flags.keys() == launch.flags.keys()
            and other.wrappers == launch.wrappers
        )
        launch = replace(
            launch,
            start=replace(launch.start, variables=variables),
            launcher=launch.launcher if same_launcher else OTHER_LAUNCHER,
            flags=_shared_settings(launch.flags, other.flags),
            arguments=_shared_settings(launch.arguments, other.arguments),
            positional=(*positional, MORE) if arguments_differ else launch.positional,
        )
    return launch


def _shared_settings(ours: Settings, theirs: Settings) -> Settings:
    return {
        key: setting if setting.value == theirs[key].value else replace(setting, value=UNKNOWN)
        for key, setting in ours.items()
        if key in theirs
    }
