"""What is taken off LD_LIBRARY_PATH, and what never is."""

import pytest

from envdoctor.installed.search_paths import safe_library_path

FILES = {
    "site/nvidia/cudnn/lib": ["libcudnn.so.9"],
    "site/torch/lib": ["libc10.so", "libgomp.so.1"],
    "toolkit": ["libcudnn.so.9", "libcufft.so.11"],
    "old-toolkit": ["libcudnn.so.8"],
    "libtorch": ["libc10.so"],
    "driver": ["libcuda.so.1", "libnvidia-ml.so.1"],
    "system": ["libcuda.so.1", "libcudnn.so.9"],
    "python": ["libpython3.11.so.1.0", "libcudnn.so.9"],
    "gcc": ["libstdc++.so.6", "libgomp.so.1"],
}


@pytest.fixture
def search_path(tmp_path):
    """Returns a function that turns names from FILES into a value of LD_LIBRARY_PATH."""
    for folder, names in FILES.items():
        (tmp_path / folder).mkdir(parents=True)
        for name in names:
            (tmp_path / folder / name).touch()
    return lambda folders: folders and ":".join(str(tmp_path / folder) for folder in folders.split())


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("driver toolkit gcc", "driver gcc"),
        ("toolkit libtorch", ""),
        ("system", "site/nvidia/cudnn/lib system"),
        ("gcc python", "site/nvidia/cudnn/lib gcc python"),
        ("driver old-toolkit gcc absent", None),
        ("site/nvidia/cudnn/lib system toolkit", None),
        ("", None),
    ],
)
def test_only_what_shadows_is_taken_off(search_path, before, after):
    assert safe_library_path(search_path(before), [search_path("site")]) == search_path(after)


def test_a_torch_without_wheels_keeps_the_system_cuda(search_path):
    assert safe_library_path(search_path("driver toolkit"), [search_path("absent")]) is None


def test_a_bad_folder_goes_unless_it_holds_the_driver(search_path):
    assert safe_library_path(search_path("gcc driver"), [], [search_path("gcc"), search_path("driver")]) == search_path(
        "driver"
    )
