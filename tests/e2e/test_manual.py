"""Every command and example in README.md and docs/ is run, and every link between the pages is followed."""

import ast
import re
import sys

import msgspec
import pytest

from envdoctor.rulebook.probe_specs import ProbeSpec, probe_specs
from tests.support.manual import PAGES, ROOT, blocks, commands, prose, spans
from tests.support.manual_shell import APART, Reader

COMMANDS = commands()
CALLS = [span for span in spans() if re.fullmatch(r"envdoctor\.\w+\(.*\)", span) and "..." not in span]
_PROBES_NOTHING = re.compile(r"envdoctor (explain|diff|rules)|--(from |no-probes|help|version|\w+-completion)")


def name(example):
    return " ".join(getattr(example, "text", example).split())[:90]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return Reader(tmp_path_factory.mktemp("reader"), small=True)


@pytest.fixture(scope="module")
def reader_with_a_stack(tmp_path_factory):
    return Reader(tmp_path_factory.mktemp("reader"), small=False)


@pytest.mark.parametrize("command", COMMANDS, ids=name)
def test_a_command(reader, command):
    printed = " ".join(reader.follow(command.text).split())
    if command.text.startswith(("printf", "echo")):  # it brings its own input, so the output shown must be its own
        assert [line for line in command.shown.splitlines() if " ".join(line.strip(" .").split()) not in printed] == []


@pytest.mark.slow
@pytest.mark.parametrize("command", [each for each in COMMANDS if not _PROBES_NOTHING.search(each.text)], ids=name)
def test_a_command_with_its_probes(reader_with_a_stack, command):
    reader_with_a_stack.follow(command.text)


def test_the_examples_cover_every_command(reader):
    listed = reader.type('COMP_WORDS="envdoctor " COMP_CWORD=1 _ENVDOCTOR_COMPLETE=complete_bash envdoctor --help')
    offered = set(listed[0].stdout.split())
    shown = {word for each in COMMANDS if "--help" not in each.text for word in re.findall(r"doctor (\w+)", each.text)}
    assert offered - shown == {"check"} - shown  # which is what runs when no command is named


@pytest.mark.parametrize("code", [*blocks("python"), *CALLS], ids=name)
def test_python(reader, code):
    if code.startswith("PROBE"):
        spec = msgspec.convert(ast.literal_eval(ast.parse(code, feature_version=(3, 8)).body[0].value), ProbeSpec)
        assert set(spec.after) <= probe_specs().keys()
    reader.furnish(code)
    done = reader.start(sys.executable, "-c", f"{APART}import envdoctor\n{code}")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("text", blocks("toml"), ids=name)
def test_toml(tmp_path, text):
    reader = Reader(tmp_path, small=True)
    if "[tool.envdoctor]" in text:
        reader.furnish(text)
        (tmp_path / "pyproject.toml").write_text(text)
        shell, statuses, said = reader.type("envdoctor --format json")
        assert msgspec.json.decode(shell.stdout)["job"] or "job =" not in text
    else:
        (tmp_path / "ours").mkdir()
        (tmp_path / "ours" / "example.toml").write_text(text)
        shell, statuses, said = reader.type("envdoctor rules test ours")
    assert (statuses, said) == ({0}, ""), shell.stdout


def anchors(text):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(text))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(PAGES[page])))
    parts = (target.partition("#") for target in targets if "://" not in target)
    return {((page.parent / file).resolve() if file else page, anchor) for file, _, anchor in parts}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_their_anchors_resolve(page):
    assert [(path, anchor) for path, anchor in links(page) if not path.exists()] == []
    assert [(path, anchor) for path, anchor in links(page) if anchor and anchor not in anchors(PAGES[path])] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_of_the_project_that_a_page_names_exist(page):
    named = re.findall(
        r"`(?:\S+ )*?((?:envdoctor|tests|tools|benchmarks|rules|probes|docs)/[a-z0-9_./-]*)[` ]", PAGES[page]
    )
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_readme_leads_to_every_page():
    assert PAGES.keys() - {path for path, _ in links(ROOT / "README.md")} == {ROOT / "README.md"}
