"""Starts a command on a kernel that lacks something, or as an ordinary user: `python kernels.py OPTION... -- COMMAND`.

Each option is `user`, or a key of REFUSED. A seccomp filter does the refusing, as it does in a container.
"""

import ctypes
import errno
import os
import platform
import struct
import subprocess
import sys
from pathlib import Path

USER, GROUP, OTHER_GROUP = 41000, 41000, 41001
_UNSHARE, _SECCOMP = {"x86_64": (272, 317), "aarch64": (97, 277)}.get(platform.machine(), (-1, -1))
REFUSED = {
    "no-namespaces": (_UNSHARE, errno.EPERM),
    "no-landlock": (444, errno.ENOSYS),
    "no-seccomp": (_SECCOMP, errno.EINVAL),
    "no-mount-setattr": (442, errno.ENOSYS),
}
_libc = ctypes.CDLL(None, use_errno=True)


def under(*options):
    return [sys.executable, "-I", "-S", __file__, *options, "--"]


def _refuse(calls):
    load_number, if_equal, answer, allow, fail = (0x20, 0, 0, 0), 0x15, 0x06, 0x7FFF0000, 0x50000
    steps = [step for call, error in calls for step in [(if_equal, 0, 1, call), (answer, 0, 0, fail | error)]]
    steps = [load_number, *steps, (answer, 0, 0, allow)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    assert _libc.prctl(38, 1, 0, 0, 0) == 0  # PR_SET_NO_NEW_PRIVS
    assert _libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0) == 0  # PR_SET_SECCOMP


def _become_user():
    """The interpreter may be in root's home, so in a mount namespace an open folder with it alone takes its place."""
    assert _libc.unshare(0x20000) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    needed = {Path(sys.base_prefix).resolve(), Path(__file__).resolve().parents[2]}
    descriptors = {path: os.open(path, os.O_PATH) for path in needed}
    for path, descriptor in descriptors.items():
        closed = [parent for parent in path.parents if not parent.stat().st_mode & 0o001] if path.exists() else []
        if closed:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", closed[-1]], check=True)
        if not path.exists():
            path.mkdir(parents=True)
            assert _libc.mount(f"/proc/self/fd/{descriptor}".encode(), bytes(path), None, 0x1000, None) == 0
    os.setgroups([OTHER_GROUP])
    os.setgid(GROUP)
    os.setuid(USER)


if __name__ == "__main__":
    options, command = sys.argv[1 : sys.argv.index("--")], sys.argv[sys.argv.index("--") + 1 :]
    if "user" in options:
        _become_user()
    _refuse([REFUSED[option] for option in options if option != "user"])
    os.execvp(command[0], command)
