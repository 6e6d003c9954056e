"""Stands in for the programs that would take the job off this machine, or into a container, where the hook is not."""

import os
import re

from envdoctor.dryrun.launch.allocation import HOST, LOOPBACK
from envdoctor.dryrun.launch.settings import CannotContinue
from envdoctor.dryrun.launch.stand_ins.call import Call

CLOUD_LAUNCHERS = ("kubectl", "sky", "modal", "runai", "torchx")

_VALUED_LETTERS = {"ssh": "BbcDEeFIiJLlmOoPpQRSWw", "pdsh": "wxlftuRMg"}
_TRANSFERS = re.compile(r"git-|rsync |scp ")  # these use ssh to move files
_SSH_FAILED = 255


def ssh(call: Call) -> list[str] | int:
    """Runs a command for the dry run's one node here. No connection is made."""
    words, hosts = call.arguments, None
    while words and (words[0].startswith("-") or hosts is None):
        word, *words = words
        if not word.startswith("-"):
            hosts = word
        elif valued := re.fullmatch(rf"-\w*?([{_VALUED_LETTERS[call.name]}])(.*)", word):
            value, words = (valued[2], words) if valued[2] else ("".join(words[:1]), words[1:])
            hosts = value if call.name == "pdsh" and valued[1] == "w" else hosts
    command = " ".join(words)
    if _TRANSFERS.match(command):
        call.settings.change("network", "a transfer through ssh is refused")
        return call.refuse("a dry run reaches no other machine", _SSH_FAILED)
    if not command and (hosts is None or any(re.match(r"-[a-zA-Z]*[NLRD]", word) for word in call.arguments)):
        call.settings.change("scheduler", f"{call.name} opens no connection")
        return 0
    own_names = (HOST, LOOPBACK, os.uname().nodename)
    if not all(host.rpartition("@")[2] in own_names for host in (hosts or "").split(",")):
        raise CannotContinue(f"{call.name} runs a command on another machine. Run envdoctor dry-run there")
    call.settings.change("scheduler", f"{call.name} runs its command on this machine")
    return ["bash", "-c", command] if command else ["bash"]


def container(call: Call) -> int | None:
    if call.arguments in ([], ["--version"], ["--help"]):
        return None
    if {"run", "exec", "shell", "start", "up"}.isdisjoint(call.arguments) and call.name not in ("shifter", "ch-run"):
        call.settings.change("packages", f"{call.name} {call.arguments[0]} is skipped")
        return 0
    raise CannotContinue(f"{call.name} starts a container. Run envdoctor dry-run inside the container")


def cloud(call: Call) -> int:
    raise CannotContinue(f"{call.name} acts on other machines. Give envdoctor dry-run the command that runs there")
