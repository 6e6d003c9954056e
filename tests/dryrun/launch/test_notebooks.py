"""A notebook runs cell by cell, without Jupyter."""

import pytest

from envdoctor.dryrun.ending import failure_of
from tests.support.dry_runs import write
from tests.support.launches import attempt, changed, said, write_notebook

CELLS = {
    "folder": ("import os\n%cd data\nprint('@folder', os.getcwd().split('/')[-2:])\n%cd ..", "['books', 'data']"),
    "env": ("n = 3\n%env LEVEL={n + 1}\n!echo @env $LEVEL", "4"),
    "expanded": ("for word in ['a']:\n    !echo @expanded {word} $word \\\n      b", "a a b"),
    "assigned": ("lines = !printf 'x\\ny'\nprint('@assigned', lines, lines.s)", "['x', 'y'] x y"),
    "timed": ("%%time\n%time total = 1 + 2\nprint('@timed', total)", "3"),
    "captured": ("%%capture out\n!pip install --no-index ./gone\nprint('@captured', repr(out.stdout))", "''"),
    "written": ("%%writefile helper.py\nimport sys\nprint('@written', sys.argv[1:])", "['--fast']"),
    "ran": ("%run helper.py --fast\n!false\nprint('@ran', _exit_code)", "1"),
    "hooked": ("%%bash\nexport PYTHONPATH=.\npython ../say.py hooked", "True"),
    "python": ('text = """\n!kept\n"""\nrest = (7\n%n)\nprint("@python", text.strip(), rest)', "!kept 1"),
    "awaited": ("import asyncio\nprint('@awaited', await asyncio.sleep(0, 5))", "5"),
    "shown": ("from IPython.display import HTML\ndisplay(HTML('x'))\nlen?\nget_ipython().system('echo @shown 1')", "1"),
    "pickled": ("%matplotlib inline\nimport pickle\ndef f(): return 2\nprint('@pickled', pickle.loads(pickle.dumps(f))())", "2"),  # noqa: E501
}  # fmt: skip


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    write(folder, "books/data/rows.txt", "")
    failing = "%%time\n!true\ndef load(row):\n    return row['text']\nload({})"
    cells = [("1 / 0", "raises-exception"), failing, "print('@after 1')"]
    write_notebook(folder, "books/train.ipynb", *(code for code, _ in CELLS.values()), *cells)
    return attempt(folder, "books/train.ipynb")


@pytest.mark.parametrize("label", CELLS)
def test_a_cell_does_what_it_does_in_jupyter(done, label):
    assert said(done, label) == [CELLS[label][1]], done.output.decode()


def test_a_failure_names_its_cell_and_line(done):
    found, cell = failure_of(done), f"books/train.ipynb:cell {len(CELLS) + 3}"
    assert found.failure.headline == "KeyError: 'text'"
    assert [(frame.file, frame.line, frame.source) for frame in found.frames] == [
        (cell, 5, "load({})"),
        (cell, 4, "return row['text']"),
    ]
    assert said(done, "after") == []


def test_the_changes_are_listed(done):
    assert "the notebook's cells run in order, without Jupyter" in changed(done, "notebook")
    assert changed(done, "packages") == ["pip install is skipped"]


def test_jupyters_and_papermills_commands_run_the_notebook(tmp_path):
    write_notebook(tmp_path, "a.ipynb", ("rate, name = 1, 'x'", "parameters"), "print('@run', repr(rate), name)")
    lines = [
        "jupyter nbconvert --to notebook --output b.ipynb --execute a.ipynb",
        "python -m jupyter execute a.ipynb",
        "papermill a.ipynb b.ipynb -p rate 0.5 -y 'name: y'",
    ]
    assert said(attempt(tmp_path, " && ".join(lines)), "run") == ["0.5 y", "1 x", "1 x"]


@pytest.mark.parametrize(
    ("cell", "reason"), [("input()", "asks for input"), ("%%sql\nselect 1", "a %%sql cell"), (None, "not a Jupyter")]
)
def test_what_only_jupyter_can_do_stops_the_dry_run(tmp_path, cell, reason):
    write_notebook(tmp_path, "a.ipynb", cell)
    assert reason in attempt(tmp_path, "a.ipynb").record.stopped
