"""Reduces paths and URLs to the parts that help a diagnosis and identify nobody. `...` stands for the rest.

`...` means nothing to a shell, so a reduced path in a command fails, and never redirects or finds another file.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from envdoctor.frameworks import FRAMEWORKS, PUBLIC_FRAMEWORKS
from envdoctor.libraries.table import Trait, modules_with
from envdoctor.redaction.shipped_words import SMALL_WORD, is_known_text, library_owners

ELLIPSIS = "..."
LOCAL_HOSTS = frozenset(("localhost", "127.0.0.1", "0.0.0.0", "::1", "[::1]"))

# A folder is shown if its name is made of these and of small numbers: cuda-12.1, x86_64-linux-gnu, .venv.
_FOLDER_WORDS = """
usr local lib libs bin sbin include share opt etc var tmp temp dev shm proc sys run srv mnt media root home homes users
scratch work workspace data content kaggle input working app apps sw software spack gpfs lustre nfs global project
projects x amd aarch arm ppc le linux gnu wsl drivers driver targets stubs compat extras cupti c d windows system
program files appdata roaming programs library frameworks framework versions homebrew cellar applications computing
toolkit gpu gpus cpu cuda cu cudnn nccl nvidia rocm hip hpcx openmpi mpi ucx efa amazon intel oneapi gcc g cc nvcc ptxas
ld ldconfig ninja smi uvm nvidiactl null python py pypy site dist packages conda anaconda miniconda miniforge mambaforge
micromamba mamba pyenv pixi poetry pypoetry uv pip env envs venv venvs virtualenv virtualenvs scripts versions pkgs
cache config configs huggingface hf hub modules model models datasets dataset snapshots blobs checkpoint checkpoints out
output outputs logs src build ops extensions install wheel wheels whl simple nightly v api git bash sh exe default base
torch pytorch torchrun transformers accelerate peft trl deepspeed triton bitsandbytes vllm flash
attention attn xformers envdoctor state undo cgroup fs memory self hosts
"""
_FOLDERS = frozenset((*_FOLDER_WORDS.split(), *(framework.name for framework in PUBLIC_FRAMEWORKS)))
_HOMES = re.compile(r"home\d*|homes|users?|u\d?|people|staff|students?", re.IGNORECASE)
_SCRATCH = re.compile(r"[a-z]?scratch\d*", re.IGNORECASE)
_USER_GROUPING = re.compile(r"\d+|[a-z]|sd|users", re.IGNORECASE)  # between /home and the name, on large clusters
_SOURCE_FILE = re.compile(
    r"\.(?:py[cdx]?|ipynb|sh|bash|sbatch|slurm|pbs|ya?ml|toml|so(?:\.\d+)*|dll|dylib|whl|c|cc|cpp|cuh?|h|hpp|log|out)$"
)
_MODEL_FILE = re.compile(r"\.(?:json|safetensors|bin|pth?|model|gguf|pickle|lock|txt)$")
# From a folder of one of these names on, a path is a library's or the model's.
_LIBRARY_FOLDER = re.compile(r"(?:site|dist)-packages|transformers_modules|models--.+|aten|c10|csrc|third_party")
# Not `datasets`, which users call their own folders too, nor a framework in whose checkout they keep their own files.
_CHECKOUT_NAMES = (
    *(module for module in modules_with(Trait.CORE) if module != "datasets"),
    *(framework.modules[0] for framework in PUBLIC_FRAMEWORKS if framework.run_from_source == "sometimes"),
)
_CHECKOUT = re.compile(rf"{'|'.join(_CHECKOUT_NAMES)}|vllm|python3\.\d+")
_INTERPRETER = re.compile(r"[/\\](?:(?:bin|Scripts)[/\\]+(?:python|pypy)[\d.]*t?(?:\.exe)?|python\.exe)$")

# How a path starts that lies outside the working directory.
_ROOT = (
    r"(?:/+|~[\w.-]*[/\\]+|[A-Za-z]:[/\\]+"  # the root, a home or a drive
    r"|\\{2,4}(?=[\w?]+[\w.$-]*\\)"  # a Windows share
    r"|(?:\.\.[/\\]+)+"  # a parent folder
    r"|(?:\$\w+|\$\{\w+\}|%\w+%)[/\\]+)"  # a variable
)
_ROOTED = re.compile(_ROOT)
# One character of a name. Punctuation counts only within a word or a time of day, and a space only if it is escaped.
_CHARACTER = r"""(?:[^\s/\\'"`<>|:;,()\[\]{}*?]|(?<=\w)[',](?=\w)|:(?=\d\d[\w:-]{0,20}/)|\\ )"""
# The rest of a name that holds spaces. A small word such as "and" shows that the sentence has gone on.
_MORE_WORDS = rf"(?<![.!])(?: (?!{SMALL_WORD})(?:\w[\w'&+-]{{0,40}}|[-&]|\(\w[\w ]{{0,40}}\))){{1,5}}"
_NOT_AFTER_A_FILE = r"(?<!\.py)(?<!\.so)(?<!\.sh)(?<!\.yaml)(?<!\.json)(?<!\.log)(?<!/python)"
_QUOTED_PATH = rf"""(?<=['"]){_ROOT}(?:[^\n'"`:;| ]| (?![/~.]|-\S)){{1,400}}(?=['"](?!\w))"""
# Not within a word or after a placeholder, unless it follows a compiler's flag.
_PATH_START = r"(?:(?<![\w.~/\\<)}%$*-])(?<!<user>)(?<!<host>)(?<!<hidden>)(?<!<secret>)|(?<=-[ILo]))"
_FOLDER = rf"(?:{_CHARACTER}+(?:{_NOT_AFTER_A_FILE}{_MORE_WORDS})?[/\\]+(?<!\\(?= )))"
# The last name may hold spaces only as capitalised words, or before a suffix.
_LAST_NAME = (
    rf"(?:[A-Z][a-z]+(?: [A-Z][a-z]+){{1,3}}\b|[\w-]+{_NOT_AFTER_A_FILE}{_MORE_WORDS}\.[a-z]{{2,8}}\b|{_CHARACTER}*)"
)
PATH = rf"{_QUOTED_PATH}|{_PATH_START}{_ROOT}(?={_CHARACTER}){_FOLDER}*{_LAST_NAME}"

URL = r"(?<![\w+.-])[A-Za-z][\w+.:-]{0,30}://(?:<\w+>|[^\s'\"`<>)])+"
_FRAMEWORK_SITES = "|".join(re.escape(site) for framework in FRAMEWORKS for site in framework.websites)
# Their pages are the same for everybody.
_PUBLIC_SITE = re.compile(
    r"(?:[\w-]+\.)*(?:huggingface\.co|hf\.co|pytorch\.org|pypi\.org|pythonhosted\.org|python\.org|readthedocs\.io|"
    rf"{_FRAMEWORK_SITES}|deepspeed\.ai|vllm\.ai|numpy\.org|pypa\.io|astral\.sh|aka\.ms|arxiv\.org|nist\.gov|"
    r"stackoverflow\.com|apache\.org|example\.(?:com|org)|"
    r"tensorflow\.org|keras\.io|pydata\.org|pydantic\.dev|openmp\.llvm\.org|docs\.ray\.io|"
    r"(?:docs|developer|download|pypi|www|rocm|learn|visualstudio)\.(?:nvidia|amd|microsoft|intel)\.com)"
)
_CODE_HOST = re.compile(r"(?:www\.|raw\.|codeload\.)?(?:github|githubusercontent|gitlab)\.com")
# Everybody uses them, but what follows the host is the user's own.
_PUBLIC_SERVICE = re.compile(
    r"(?:api\.|conda\.|repo\.)?(?:wandb\.ai|openai\.com|anaconda\.(?:org|com)|comet\.com)|hf-mirror\.com|"
    r"(?:www\.)?modelscope\.cn"
)


class PathOwner(NamedTuple):
    """The folder of a path that is named after a person."""

    position: int  # among the path's names; -1 for its root
    name: str
    certain: bool  # below /scratch it may as well be a model's or a run's name


class _SplitPath(NamedTuple):
    """A path as its root and the names that follow it."""

    root: str
    names: list[str]
    separator: str

    def joined(self, names: list[str]) -> str:
        return self.root + self.separator.join(names)


def is_rooted(text: str) -> bool:
    """Whether a path starts outside the working directory."""
    return bool(_ROOTED.match(text))


def is_interpreter(text: str) -> bool:
    return is_rooted(text) and bool(_INTERPRETER.search(text)) and not re.search(r"\s/|[\n'\"]", text)


def is_source_file(path: str) -> bool:
    return bool(_SOURCE_FILE.search(path))


def is_public_host(host: str) -> bool:
    patterns = (_PUBLIC_SITE, _CODE_HOST, _PUBLIC_SERVICE)
    return host in LOCAL_HOSTS or (len(host) < 100 and any(pattern.fullmatch(host.lower()) for pattern in patterns))


def owners(path: str) -> Iterator[PathOwner]:
    """The names in a path that seem to be people's, as in ~name, /home/name and /scratch/name."""
    root, names, _ = _split(path)
    if root.startswith("~") and (user := root[1:].rstrip("/\\")):
        yield PathOwner(-1, user, True)
    certain = None  # None: no folder of homes has been passed
    for position, name in enumerate(names):
        if _LIBRARY_FOLDER.fullmatch(name):
            return
        if certain is not None and not _USER_GROUPING.fullmatch(name):
            if name != ELLIPSIS and not is_source_file(name):
                yield PathOwner(position, name, certain)
            certain = None
        elif _HOMES.fullmatch(name) or _SCRATCH.fullmatch(name):
            certain = not _SCRATCH.fullmatch(name)


class PathRedactor:
    """Reduces paths, given this user's home and working directory."""

    def __init__(self) -> None:
        self.home = os.path.expanduser("~").rstrip("/\\")  # noqa: PTH111 - Path.home raises where there is none
        self.project = self._working_folder = ""
        self.exceptions: dict[str, str] = {}  # the interpreter's and the model's paths, and what is shown of them
        with suppress(OSError):  # the folder may have been deleted
            folder = self._working_folder = os.getcwd()  # noqa: PTH109
            last = len(_split(folder).names) - 1
            is_broad = _outline(folder) == folder or any(owner.position == last for owner in owners(folder))
            # A common folder, a home or a folder above the home holds more than one project.
            if not is_broad and _part_below(self.home, folder) is None:
                self.project = folder

    def reduced(self, path: str) -> str:
        """Reduces any path. One within the project is shown whole, relative to the project."""
        if path in self.exceptions:
            return self.exceptions[path]
        if (inside := _part_below(path, self.project)) is not None:
            return f".{inside}"
        if not is_rooted(path):
            return path
        shown = self.outline(path)
        parent, _, name = path.rpartition("/")
        if ELLIPSIS in shown and is_source_file(name) and (up := _part_below(self._working_folder, parent)) is not None:
            # The file is in the working directory or above it, as pyproject.toml is.
            levels = up.count("/")
            return "../" * levels + name if levels else f"./{name}"
        return shown

    def outline(self, path: str) -> str:
        """Reduces a path to its common folders, libraries' files and the names of source files."""
        return self.exceptions.get(path) or _outline(self._from_home(path))

    def interpreter(self, path: str) -> str:
        """Reduces an interpreter's path. It still works if it reveals nothing, and otherwise names the environment."""
        names = _split(path).names
        from_environment = 3 if names[-2:-1] in (["bin"], ["Scripts"]) else 2  # as in .venv/bin/python
        from_home = self._from_home(path)
        shown = _outline(from_home, shown_from_end=from_environment)
        if shown != from_home and (inside := _part_below(path, self.project)) is not None:
            shown = f".{inside}"
        return self._remember(path, shown)

    def model(self, name: str) -> str:
        """Reduces a model's name. An id on the Hub stays as it is, and a folder keeps its last name."""
        if "://" in name:
            return reduced_url(name, self)
        if re.fullmatch(r"[\w<][\w.<>-]*(?:/[\w.<>-]+)?", name):
            return name
        is_plain = re.fullmatch(r"[\w .+()<>-]*", _split(name.rstrip("/\\")).names[-1])
        return self._remember(name, _outline(self._from_home(name), shown_from_end=1 if is_plain else 0, is_model=True))

    def _remember(self, path: str, shown: str) -> str:
        self.exceptions |= {path: shown, shown: shown}
        return shown

    def _from_home(self, path: str) -> str:
        inside = _part_below(path, self.home) if len(self.home) > 3 else None
        return path if inside is None else f"~{inside}"


def reduced_url(url: str, paths: PathRedactor) -> str:
    """A URL without its credentials, its query, a private host or a private page."""
    scheme, _, rest = url.partition("://")
    if scheme.lower().endswith("file"):
        return f"{scheme}://{paths.reduced(rest if is_rooted(rest) else f'/{rest}')}"
    rest, _, fragment = rest.partition("#")
    rest, _, query = rest.partition("?")
    authority, slash, path = rest.partition("/")
    credentials, _, address = authority.rpartition("@")
    host, port = re.fullmatch(r"(.*?)(:\d{1,5})?", address, re.DOTALL).groups("")  # type: ignore[union-attr]
    if not is_public_host(host):
        # A password may hold any character, so nothing after the scheme is sure to be a port or a path.
        port = "" if "@" in path + query + fragment else port
        return f"{scheme}://<host>{port}" + (f"/{ELLIPSIS}" if path or query or fragment else slash)
    if credentials:
        credentials = "git@" if credentials == "git" else "<secret>@"
    if _is_public_page(host.lower(), path):
        fragment = f"#{fragment}" if re.fullmatch(r"[\w.-]+", fragment) else ""
    else:
        repository, _, revision = path.partition("@")
        path = _outline(repository) + (f"@{revision}" if re.fullmatch(r"[0-9a-f]{7,40}|main|v[\d.]+", revision) else "")
        fragment = ""
    query = f"?{ELLIPSIS}" if query else ""
    return f"{scheme}://{credentials}{host}{port}{slash}{path}{query}{fragment}"


def _is_public_page(host: str, path: str) -> bool:
    if _CODE_HOST.fullmatch(host):
        return path.partition("/")[0].lower() in library_owners()
    return bool(_PUBLIC_SITE.fullmatch(host)) and not re.match(r"(?:api/)?(?:datasets|spaces|buckets)/", path)


def _part_below(path: str, folder: str) -> str | None:
    """What follows the folder in a path, from its separator on. None if the path is not within the folder."""
    rest = path[len(folder) :]
    is_below = folder and path.startswith(folder) and rest[:1] in ("", "/", "\\")
    return rest if is_below and ".." not in _split(rest).names else None


def _split(path: str) -> _SplitPath:
    root = found[0] if (found := _ROOTED.match(path)) else ""
    separator = re.search(r"\\+(?! )|/", path)
    return _SplitPath(root, re.split(r"(?:/|\\(?! ))+", path[len(root) :]), separator[0] if separator else "/")


def _outline(path: str, *, shown_from_end: int = 0, is_model: bool = False) -> str:
    """The common folders that a path starts and ends with, and `...` between them."""
    parts = _split(path)
    names = parts.names
    end = len(names) if names[-1] else len(names) - 1  # a closing separator is no name
    first_shown = min(end - shown_from_end, _library_start(names))
    shown = [_is_common(name) or position >= first_shown for position, name in enumerate(names)]
    if is_source_file(names[-1]) or (_MODEL_FILE.search(names[-1]) and is_known_text(names[-1])):
        shown[-1] = True
    for owner in owners(path):
        if owner.position >= 0 and (owner.certain or not is_model):
            shown[owner.position] = False
    if parts.root.startswith("\\"):
        shown[0] = False  # a server
    parts = parts._replace(root=re.sub(r"^~[\w.-]+", f"~{ELLIPSIS}", parts.root))
    hidden = [position for position, is_shown in enumerate(shown) if not is_shown]
    if not hidden:
        return path if path.startswith(parts.root) else parts.joined(names)
    return parts.joined([*names[: hidden[0]], ELLIPSIS, *names[hidden[-1] + 1 :]])


def _library_start(names: list[str]) -> int:
    """The position from which a path is a library's or a model's. Its length if it is nobody's but the user's."""
    for position, name in enumerate(names):
        if _LIBRARY_FOLDER.fullmatch(name):
            return position
    # A checkout, or Python's own library. A user's folder may be called torch too, so the rest must be known.
    start = len(names)
    if is_source_file(names[-1]):
        for position in reversed(range(len(names) - 1)):
            if not is_known_text(names[position]):
                break
            if _CHECKOUT.fullmatch(names[position]):
                start = position
    return start


def _is_common(name: str) -> bool:
    """Whether a folder's name is one that many machines have."""
    words = re.findall(r"[^\W\d_]+", name.lower())
    has_long_number = re.search(r"\d{5}", name) and not name.startswith("checkpoint-")
    is_plain = re.fullmatch(r"[\w. +()-]*", name) and name not in (ELLIPSIS, "..")
    return bool(is_plain) and _FOLDERS.issuperset(words) and not has_long_number
