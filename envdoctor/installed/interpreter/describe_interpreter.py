"""Prints the facts about the interpreter that runs it, as the fields of `Interpreter` in find.py.

It is passed with -c. Any Python has to be able to run it, however old, so that envdoctor can name one that is too old.
"""

# ruff: noqa: E402
import sys

if sys.path[:1] == [""]:
    del sys.path[0]  # the working folder may hold a json.py of its own

preloaded = [name for name in sys.modules if "." not in name]

import json
import os
import platform

try:
    libc = os.confstr("CS_GNU_LIBC_VERSION") or ""
except (AttributeError, ValueError, OSError):
    libc = ""

user_site = getattr(sys.modules.get("site"), "USER_SITE", None)
version = ".".join(map(str, sys.version_info[:3]))
description = {
    "path": [entry for entry in sys.path if isinstance(entry, str)],  # as import ignores the rest
    "prefix": sys.prefix,
    "externally_managed": sys.prefix == getattr(sys, "base_prefix", None)
    and os.path.exists(os.path.dirname(os.__file__) + "/EXTERNALLY-MANAGED"),  # noqa: PTH110, PTH120
    "user_site": user_site in sys.path,
    "user_folder": user_site,
    "built_in": sorted(preloaded + list(sys.builtin_module_names)),
    "safe_path": bool(getattr(sys.flags, "safe_path", False)),
    "standard_library": os.path.dirname(os.__file__),  # noqa: PTH120
    "base_prefix": getattr(sys, "base_prefix", sys.prefix),
    "abi": getattr(getattr(sys, "implementation", None), "cache_tag", None),
    "abi_flags": getattr(sys, "abiflags", ""),
    "glibc": libc.partition(" ")[2] or None,
    "markers": {
        "implementation_name": platform.python_implementation().lower(),
        "implementation_version": version,
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "platform_version": platform.version(),
        "python_full_version": version,
        "python_version": version.rpartition(".")[0],
        "sys_platform": sys.platform,
    },
}
sys.stdout.write("\n@envdoctor " + json.dumps(description) + "\n")
sys.stdout.flush()
