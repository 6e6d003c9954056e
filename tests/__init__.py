"""The tests. Their folders mirror envdoctor/, and support/ has their helpers."""

import pytest

# A failed assertion in a helper shows its values too.
pytest.register_assert_rewrite("tests.support")
