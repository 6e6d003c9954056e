"""The picture in the README."""

import re
from pathlib import Path


def test_the_picture_is_small_and_fetches_nothing():
    picture = (Path(__file__).parents[2] / "docs" / "example.svg").read_text("utf-8")
    assert len(picture.encode()) < 30_000
    assert not re.search(r"url\((?!#)|href|@import|@font-face", picture)
