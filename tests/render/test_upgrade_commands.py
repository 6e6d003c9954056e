"""The command for a fix that asks for a newer release of a package that is installed."""

import pytest

from envdoctor.model.environment import Environment
from envdoctor.model.finding import Fix
from envdoctor.render.commands import commands


@pytest.mark.parametrize(
    ("upgrade", "installer", "ending"),
    [
        (True, "pip", "install peft --upgrade"),
        (True, "uv", "peft --upgrade-package=peft"),
        (False, "pip", "install peft"),
    ],
)
def test_a_fix_that_means_newer_moves_the_package(upgrade, installer, ending):
    fix = Fix("Upgrade to the newest", install=("peft",), upgrade=upgrade)
    assert commands(fix, Environment(installer=installer))[-1].endswith(ending)
