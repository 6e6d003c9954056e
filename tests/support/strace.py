"""Every write and every address of a command and all its children, native code included, as strace sees them."""

import ipaddress
import os
import re
from pathlib import Path

from tests.support.cli import shell

_MOVES = "chdir,fchdir,clone,clone3,fork,vfork"
_WRITES = (
    "open,openat,openat2,creat,truncate,mkdir,mkdirat,rmdir,mknod,mknodat,rename,renameat,renameat2,link,linkat,symlink,"
    "symlinkat,unlink,unlinkat,chmod,fchmodat,chown,lchown,fchownat,utime,utimes,utimensat,setxattr,lsetxattr"
)
_SENDS = "connect,sendto,sendmsg,sendmmsg"
_CALL = re.compile(r"^(\w+)\((.*)\) += (\S+)", re.MULTILINE)
_PATH = re.compile(r'(?:<([^>]*)>, )?"([^"]*)"')  # with the folder that it is relative to
_ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\),[^}]*?"([\da-f.:]+)"')


def traced(namespaces, logs):
    """For `under`. The command has a network of its own with loopback alone, so that nothing can really leave."""
    logs.mkdir()
    calls = ",".join(f"?{name}" for name in f"{_MOVES},{_WRITES},{_SENDS}".split(","))
    strace = ["strace", "-ff", "--seccomp-bpf", "-qq", "-y", "-e", "signal=none", "-e", f"trace={calls}"]
    return [*namespaces, *shell('ip link set lo up && exec "$@"'), *strace, "-o", logs / "of"]


def written(logs, cwd):
    """Every path that a process changed, or tried to."""
    calls = {path.suffix[1:]: _CALL.findall(path.read_text()) for path in logs.iterdir()}
    children = {result for made in calls.values() for name, _, result in made if name in _MOVES.split(",")}
    queue = [(pid, str(cwd)) for pid in calls.keys() - children]
    paths = set()
    for pid, folder in queue:
        for name, arguments, result in calls.get(pid, ()):
            named = [os.path.normpath(Path(base or folder, path)) for base, path in _PATH.findall(arguments)]
            if name.endswith("chdir"):
                folder = folder if result != "0" else named[0] if named else arguments.partition("<")[2][:-1]
            elif name in _MOVES.split(","):
                queue.append((result, folder))
            elif name.startswith("open"):
                paths.update(named if re.search("O_WRONLY|O_RDWR|O_CREAT|O_TRUNC", arguments) else ())
            elif name in _WRITES.split(",") and not (name.startswith("mkdir") and result != "0"):
                paths.update(named[-1:] if name.startswith("symlink") else named)
    return set(map(Path, paths))


def addressed(logs):
    """Every address and port that a process connected or sent to, or tried to."""
    lines = (line for path in logs.iterdir() for line in path.read_text().splitlines())
    sent = (line for line in lines if line.partition("(")[0] in _SENDS.split(","))
    found = ((ipaddress.ip_address(host), int(port)) for line in sent for port, host in _ADDRESS.findall(line))
    return {(getattr(host, "ipv4_mapped", None) or host, port) for host, port in found}
