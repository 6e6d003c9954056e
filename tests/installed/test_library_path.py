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
def spelled(tmp_path):
    for folder, names in FILES.items():
        (tmp_path / folder).mkdir(parents=True)
        for name in names:
            (tmp_path / folder / name).touch()
    return lambda folders: folders and ":".join(str(tmp_path / each) for each in folders.split())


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
def test_only_what_shadows_is_taken_off(spelled, before, after):
    assert safe_library_path(spelled(before), [spelled("site")]) == spelled(after)


def test_a_torch_without_wheels_keeps_the_system_cuda(spelled):
    assert safe_library_path(spelled("driver toolkit"), [spelled("absent")]) is None


def test_a_culprit_goes_unless_it_holds_the_driver(spelled):
    assert safe_library_path(spelled("gcc driver"), [], [spelled("gcc"), spelled("driver")]) == spelled("driver")
