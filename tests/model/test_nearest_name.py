"""The suggestion for a mistyped name."""

import pytest

from envdoctor.model.errors import nearest_name


@pytest.mark.parametrize(
    ("typed", "meant"), [("BF61", "bf16"), ("sharded", "bitsandbytes-sharded-model"), ("s", None), ("xyz", None)]
)
def test_the_nearest_name(typed, meant):
    assert nearest_name(typed, ["bf16", "unscale", "bitsandbytes-sharded-model"]) == meant
