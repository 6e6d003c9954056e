"""Stands in for the schedulers' commands that ask about a job or act on it."""

import os
import sys
from pathlib import Path

from envdoctor.dryrun.launch.allocation import HOST
from envdoctor.dryrun.launch.stand_ins.call import Call

SKIPPED = (
    "scancel", "squeue", "sinfo", "sacct", "sacctmgr", "sstat", "sbcast", "strigger", "scrontab", "sattach", "qdel",
    "qstat", "qalter", "qhold", "qrls", "qrerun", "bkill", "bjobs", "brequeue", "bmod",
)  # fmt: skip


def scontrol(call: Call) -> int:
    words = [word.lower() for word in call.arguments if not word.startswith("-")]
    subject = words[1] if words[:1] == ["show"] and len(words) > 1 else ""
    if subject.startswith("host"):
        print(HOST)
    elif subject == "job":
        print(f"JobId={os.environ.get('SLURM_JOB_ID', '')} JobState=RUNNING Restarts=0\n   NodeList={HOST}")
        print(
            f"   BatchHost={HOST}\n   Command={os.environ.get('ENVDOCTOR_DRY_RUN_SCRIPT', '')}\n   WorkDir={Path.cwd()}"
        )
    else:
        return skip(call)
    return 0


def skip(call: Call) -> int:
    call.settings.change("scheduler", f"{call.name} does nothing")
    print(f"{call.name}: skipped in a dry run", file=sys.stderr)
    return 0
