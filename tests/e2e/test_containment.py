"""A check writes nothing but bytecode and its own cache, and reaches nothing beyond loopback."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.cli import report, settings, statuses
from tests.support.stacks import JULY_2024, pins, stack
from tests.support.strace import addressed, traced, written

_DNS = 53  # a name server on loopback only passes the question on


@pytest.fixture
def trespasses(namespaces, tmp_path):
    """Runs a check, and gives its report with the paths and addresses that it should have left alone."""
    if not (shutil.which("strace") and shutil.which("ip")):
        pytest.skip("this needs strace and ip")
    home, work, temporary, logs = (tmp_path / name for name in ("home", "work", "temporary", "logs"))
    for folder in (home, work, temporary):
        folder.mkdir()

    def allowed(path):
        bytecode = path.name == "__pycache__" or (path.parent.name == "__pycache__" and ".pyc" in path.name)
        cache = path == home / ".cache" or path.is_relative_to(home / ".cache/envdoctor")
        # Semaphores of multiprocessing, and the names of threads.
        fleeting = path.match("/dev/shm/sem.*") or path.match("/proc/self/task/*/comm") or path == Path("/dev/null")
        return bytecode or cache or fleeting or path.is_relative_to(temporary)

    def check(*arguments):
        unset = dict.fromkeys(["XDG_CACHE_HOME", "HF_HOME", "HF_HUB_OFFLINE", "PYTHONDONTWRITEBYTECODE"])
        answer = report(*arguments, under=traced(namespaces, logs), cwd=work, HOME=home, TMPDIR=temporary, **unset)
        assert list(temporary.iterdir()) == []
        paths = written(logs, work)
        assert any(path.is_relative_to(home / ".cache/envdoctor/probes") for path in paths), paths
        assert [path for path in paths if path.match("/dev/shm/*") and path.exists()] == []
        beyond = {f"{host}:{port}" for host, port in addressed(logs) if not host.is_loopback or port == _DNS}
        return answer, {path for path in paths if not allowed(path)}, beyond

    return check


def test_a_planted_write_and_connection_are_caught(small, trespasses):
    """They come from a grandchild's C library, and the address is one that is reserved for examples."""
    (small.torch / "ops.py").write_text(
        "import ctypes, os, socket\n"
        "if os.fork() == 0:\n"
        "    os.chdir(os.path.dirname(__file__))\n"
        "    ctypes.CDLL(None).mkdir(b'planted', 0o700)\n"
        "    ctypes.CDLL(None).creat(os.path.expanduser(b'~/planted'), 0o600)\n"
        "    socket.socket().connect_ex(('192.0.2.1', 443))\n"
        "    os._exit(0)\n"
        "os.wait()\n"
    )
    _, paths, addresses = trespasses(*small.arguments)
    assert paths - {small.log} == {small.torch / "planted", small.folder / "home/planted"}
    assert addresses == {"192.0.2.1:443"}


@pytest.mark.slow
@pytest.mark.parametrize("versions", [None, JULY_2024], ids=["newest", "july-2024"])
@pytest.mark.parametrize(
    "job",
    [{}, {"model": "mistralai/Mistral-7B-v0.1", "peft": "lora", "distributed": "ddp", "resume": "false"}],
    ids=["default-probes", "hub-model-on-two-ranks"],
)
def test_a_full_check_stays_within_bounds(trespasses, tmp_path, versions, job):
    python = stack(*pins(*versions.split())) if versions else sys.executable
    answer, paths, addresses = trespasses("--python", python, "--timeout", 900, *settings(**job))
    assert (paths, addresses) == (set(), set())
    assert (answer["status"], statuses(answer)["backward"]) == (0, "passed")
    assert not job or any(path.name == "rank1.json" for path in written(tmp_path / "logs", tmp_path))
