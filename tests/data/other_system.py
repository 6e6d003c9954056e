"""Runs envdoctor as if on the system that the first argument names: its own code finds only what that system has."""

import builtins
import os
import signal
import sys
import types

PLATFORM = sys.argv.pop(1)
LINUX_ONLY = "sched_getaffinity pipe2 memfd_create pidfd_open O_PATH O_TMPFILE SIGPWR sigtimedwait"
POSIX_ONLY = """
fcntl grp pty pwd resource termios tty
chown confstr fork geteuid getgid getpgid getpgrp getuid killpg openpty set_blocking setsid statvfs sysconf uname
O_CLOEXEC O_NOFOLLOW O_NONBLOCK WNOHANG
alarm pthread_sigmask setitimer SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGTSTP SIGUSR1 SIGWINCH SIGXCPU
"""
ABSENT = {*LINUX_ONLY.split(), *(POSIX_ONLY.split() if PLATFORM == "win32" else ())}
OTHERWISE = {"platform": PLATFORM, "name": "nt" if PLATFORM == "win32" else "posix"}
real_import, frame_at = builtins.__import__, sys._getframe


def asked_by_envdoctor():
    return frame_at(2).f_globals.get("__name__", "").startswith("envdoctor")


class Module(types.ModuleType):
    def __getattribute__(self, name):
        if name in ABSENT and asked_by_envdoctor():
            raise AttributeError(name)
        return OTHERWISE[name] if name in OTHERWISE and asked_by_envdoctor() else super().__getattribute__(name)


def importing(name, *others, **options):
    if name in ABSENT and asked_by_envdoctor():
        raise ModuleNotFoundError(name)
    return real_import(name, *others, **options)


def without_proc(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(("/proc", "/sys")):
        raise FileNotFoundError(arguments[0])


os.__class__ = signal.__class__ = sys.__class__ = Module
builtins.__import__ = importing
sys.addaudithook(without_proc)

from envdoctor.cli.app import main  # noqa: E402

main()
