"""Reading installed source. Python itself is the judge: each case is also really run."""

import ast
import importlib.util
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from envdoctor.apidrift.extract.installed import follow_installed
from envdoctor.apidrift.extract.source import ParsedModule, parse
from envdoctor.apidrift.extract.symbols import read_symbols
from envdoctor.model.environment import Environment
from envdoctor.runtime.cache import NO_CACHE, Cache

PROVIDER = {
    "accelerate/__init__.py": """
        from .core import Accelerator, Settings, helper
        from .extras import *
        __version__ = "1.2.0"
    """,
    "accelerate/core.py": """
        from dataclasses import dataclass

        class Accelerator:
            def __init__(self, cpu=False):
                self.device, self.state = "cpu", None

            def unwrap(self, model, keep=True):
                return model

        @dataclass
        class Base:
            size: int = 1

        @dataclass
        class Settings(Base):
            rate: float = 0.1

        def helper(*arguments, **options):
            pass
    """,
    "accelerate/extras.py": "STARRED = 1",
    "accelerate/heavy.py": "import not_installed",
    "accelerate-1.2.0.dist-info/METADATA": "Name: accelerate\nVersion: 1.2.0",
    "trl/__init__.py": """
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            from .broken import Broken
            from .sound import Sound

        def __getattr__(name):
            import importlib
            return getattr(importlib.import_module("trl." + name.lower()), name)
    """,
    "trl/broken.py": "from accelerate import Gone\nclass Broken: pass",
    "trl/sound.py": "class Sound: pass",
    "packaging": None,
}
HELPERS = """
import importlib.metadata, importlib.util, sys
from packaging import version

LEAST = "2.0"

def is_accelerate_available(least=LEAST):
    if importlib.util.find_spec("accelerate") is None:
        return False
    return version.parse(importlib.metadata.version("accelerate")) >= version.parse(least)

def is_other_available():
    try:
        import not_installed
    except ImportError:
        return False
    return True
"""

# The body of a module, and what goes missing when it is imported and `get_peft_model` is called.
CASES = {
    "a name": ("from accelerate import Gone", "accelerate.Gone"),
    "a module": ("import accelerate.gone.deeper", "accelerate.gone"),
    "an undeclared package": ("import not_installed", "not_installed"),
    "a package of a package": ("import accelerate.heavy", "not_installed"),
    "a star": ("from accelerate import STARRED", None),
    "a base class": ("import accelerate\nclass A(accelerate.Gone): pass", "accelerate.Gone"),
    "an annotation": ("import accelerate\ndef f(a: list[accelerate.Gone]): pass", "accelerate.Gone"),
    "type checking": ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n from accelerate import Gone", None),
    "a try": ("try:\n from accelerate import Gone\nexcept ImportError:\n pass", None),
    "a try for another error": ("try:\n from accelerate import Gone\nexcept OSError:\n pass", "accelerate.Gone"),
    "a try that raises again": (
        "try:\n from accelerate import Gone\nexcept ImportError as e:\n raise ImportError('no') from e",
        "accelerate.Gone",
    ),
    "a fallback that is gone too": (
        "try:\n from accelerate import New\nexcept ImportError:\n from accelerate import Old",
        "accelerate.Old",
    ),
    "a fallback that is not needed": (
        "try:\n from accelerate import helper\nexcept ImportError:\n from accelerate import Old",
        None,
    ),
    "a version that is not met": ("if is_accelerate_available():\n from accelerate import Gone", None),
    "a version that is met": ("if is_accelerate_available('1.0'):\n from accelerate import Gone", "accelerate.Gone"),
    "the other branch": ("if is_other_available():\n pass\nelse:\n from accelerate import Gone", "accelerate.Gone"),
    "a flag": ("NEW = is_other_available() or is_accelerate_available()\nif NEW:\n import accelerate.gone", None),
    "hasattr": ("import accelerate\nif hasattr(accelerate, 'Gone'):\n accelerate.Gone", None),
    "an old Python": ("if sys.version_info < (3, 8):\n import not_installed", None),
    "a lazy module": ("from trl import Sound", None),
    "a lazy module's broken part": ("from trl import Broken", "accelerate.Gone"),
    "a function that nothing calls": ("def other():\n from accelerate import Gone", None),
    "a function that is called": (
        "def other():\n from accelerate import Gone\ndef get_peft_model():\n other()",
        "accelerate.Gone",
    ),
    "an option": ("def get_peft_model(odd=False):\n if odd:\n  from accelerate import Gone", None),
    "an early return": ("def get_peft_model(on=False):\n if not on:\n  return\n from accelerate import Gone", None),
    "a keyword": (
        "from accelerate import Accelerator\ndef get_peft_model():\n Accelerator(cpu=True, odd=1)",
        "accelerate.Accelerator(odd=)",
    ),
    "any keyword": ("from accelerate import helper\ndef get_peft_model():\n helper(odd=1)", None),
    "an inherited field": ("from accelerate import Settings\nSettings(size=2, rate=1.0)", None),
    "a field": ("from accelerate import Settings\nSettings(odd=2)", "accelerate.Settings(odd=)"),
    "keywords in a dictionary": (
        "from accelerate import Accelerator\ndef get_peft_model():\n given = {'cpu': True}\n"
        " if is_accelerate_available():\n  given['new'] = 1\n else:\n  given.update(old=1)\n Accelerator(**given)",
        "accelerate.Accelerator(old=)",
    ),
    "a keyword that is taken out": (
        "from accelerate import Accelerator\ngiven = dict(odd=1)\ngiven.pop('odd')\nAccelerator(**given)",
        None,
    ),
    "a method's keyword": (
        "from accelerate import Accelerator\nengine = Accelerator()\nengine.state\nengine.unwrap(1, odd=False)",
        "accelerate.Accelerator.unwrap(odd=)",
    ),
    "a parent's keyword": (
        "from accelerate import Accelerator\nclass Mine(Accelerator):\n def __init__(self):\n"
        "  super().__init__(odd=1)\ndef get_peft_model():\n Mine()",
        "accelerate.Accelerator.__init__(odd=)",
    ),
    "a refusal": ("if not is_accelerate_available():\n raise ImportError('old')", "accelerate>=2.0"),
    "a refusal that does not apply": ("if not is_accelerate_available('1.1'):\n raise ImportError('old')", None),
    "a refusal of an option": (
        "def get_peft_model(odd=False):\n if odd and not is_accelerate_available():\n  raise ImportError('old')",
        None,
    ),
}


@pytest.fixture
def site(tmp_path):
    for name, text in PROVIDER.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        if text is None:
            (tmp_path / name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)
        else:
            (tmp_path / name).write_text(textwrap.dedent(text))
    (tmp_path / "peft").mkdir()
    (tmp_path / "peft" / "__init__.py").write_text("from . import mapping")
    return tmp_path


def missing(site, deadline=float("inf"), cache=NO_CACHE):
    environment = Environment(python="3.11.0", packages={"accelerate": "1.2.0", "peft": "9.0", "trl": "9.0"})
    walk, _ = follow_installed([str(site)], environment, {}, (), deadline, cache)
    return [problem.need for problem in walk.incompatibilities]


@pytest.mark.parametrize("case", CASES)
def test_a_failure_is_predicted_where_python_fails_and_nowhere_else(site, case):
    body, expected = CASES[case]
    (site / "peft" / "mapping.py").write_text(f"{HELPERS}\ndef get_peft_model(): pass\n{body}\n")
    command = [sys.executable, "-S", "-c", "import peft; peft.mapping.get_peft_model()"]
    real = subprocess.run(command, cwd=site, capture_output=True, text=True)
    assert real.returncode == (1 if expected else 0), real.stderr
    assert missing(site) == ([expected] if expected else [])


def test_postponed_annotations_need_nothing(site):
    text = "from __future__ import annotations\nimport accelerate\ndef f(a: accelerate.Gone): pass"
    (site / "peft" / "mapping.py").write_text(text)
    assert missing(site) == []


@pytest.mark.parametrize("content", [b"def (:", b"\0\xff", b"x = " + b"(" * 5000, b"x = " + b"a." * 3000 + b"a"])
def test_a_module_that_cannot_be_read_is_unknown(site, content):
    (site / "peft" / "mapping.py").write_text("from accelerate.core import Anything")
    (site / "accelerate" / "core.py").write_bytes(content)
    assert missing(site) == []


def test_the_deadline_holds(site):
    with pytest.raises(TimeoutError):
        missing(site, deadline=time.monotonic() - 1)


def test_setting_function_bodies_aside_loses_no_name():
    folder = Path(importlib.util.find_spec("accelerate").origin).parent
    for path in folder.glob("*.py"):
        quick = parse(path.read_bytes())
        whole = ParsedModule(ast.parse(path.read_bytes()).body, [], quick.text)
        ours, theirs = (read_symbols(parsed, "accelerate.x", "accelerate") for parsed in (quick, whole))
        assert {name: symbol for name, symbol in theirs.items() if symbol.kind != "value"}.items() <= ours.items(), path
        assert {name for name in ours if "." not in name} == {name for name in theirs if "." not in name}, path


def test_the_cache_follows_the_files_and_one_that_cannot_be_written_does_no_harm(site, tmp_path_factory):
    (site / "peft" / "mapping.py").write_text("from accelerate.core import Gone")
    cache, blocked = Cache(tmp_path_factory.mktemp("cache")), Cache(site / "peft" / "mapping.py")
    assert missing(site, cache=cache) == missing(site, cache=blocked) == ["accelerate.core.Gone"]
    # With no time to read anything, the answer can only come from the cache.
    assert missing(site, deadline=0, cache=cache) == ["accelerate.core.Gone"]
    (site / "accelerate" / "core.py").write_text("Accelerator = Settings = helper = Gone = 1")
    assert missing(site, cache=cache) == []
