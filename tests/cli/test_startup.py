"""A check imports only what it needs, since imports are most of its time."""

import re

from tests.support.cli import run


def test_a_piped_check_imports_neither_rich_nor_another_command():
    log = run("--from", "-", stdin="peft==0.11.1", PYTHONVERBOSE=1).stderr
    imported = set(re.findall(r"(?m)^import '([\w.]+)'", log))
    assert {"envdoctor.cli.check", "envdoctor.render.page"} <= imported
    assert imported & {"rich", "envdoctor.cli.prologue", "envdoctor.cli.rules"} == set()
