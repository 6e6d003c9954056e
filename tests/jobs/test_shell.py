"""The shell reader, compared with what bash itself does with the same scripts."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from envdoctor.jobs.shell.evaluate import Command, read_shell
from envdoctor.model.errors import RefusedInputError
from envdoctor.model.source import Source
from tests.support.jobs import (
    in_a_folder,  # noqa: F401
    write,
)

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")

# `show` stands for the launcher: it records its arguments, and whether SEEN was exported to it.
SHOW = '#!/bin/sh\nprintf \'%s\\0\' "${SEEN-unset}" "$@" >> "$RECORD"; printf \'\\1\' >> "$RECORD"\n'
ARGUMENTS = ["-m", "a b", "--fast"]


def by_bash(text):
    Path(write("bin/show", SHOW)).chmod(0o755)
    record = Path(write("record", "")).absolute()
    variables = {"PATH": f"{Path('bin').absolute()}:/usr/bin:/bin", "RECORD": str(record)}
    command = ["bash", write("job.sh", text), *ARGUMENTS]
    subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    return [call.split("\0")[:-1] for call in record.read_text().split("\1")[:-1]]


def by_reader(text):
    script = read_shell(text, Command([], Source("file", "job.sh"), {}), ARGUMENTS)
    assert script.problem is None
    shown = [command for command in script.commands if command.words[0] == "show"]
    return [[command.variables.get("SEEN", "unset"), *command.words[1:]] for command in shown]


@pytest.mark.parametrize(
    "text",
    [
        "show a \\\n  --b \\",
        "show a \\\n  --b \\\n",
        "show a \\\n  # --b \\\nshow c",
        "show a \\\n `# a note` \\\n b",
        "show a#b # c",
        """show 'a "b' "c 'd" e\\ f "" '' a""b "\\q" "\\\\" $'x\\ty'""",
        'A="1  2"; show $A "$A" x${A}y "x${A}y"',
        'A=; show $A "$A" ${A:-d e} "${A:-d e}" ${A:-"d e"} ${A-no} ${A:+no} ${A+yes}',
        'show ${A:=4} $A ${B:-${A}} ${A:+--n $A} "${C:-"q"}" ${A:?needed}',
        "P=/a/b.c.d; show ${P##*/} ${P#*/} ${P%.*} ${P%%.*} ${P/./_} ${P//./_} ${#P} ${P:1:3} ${P:3} ${P^^}",
        'A=(x "y z"  # note\n w); A+=(v); show "${A[@]}" ${A[*]} "${A[*]}" ${A[1]} $A ${#A[@]} "${A[@]:1:2}" ${A[-1]}',
        'A=(); show a "${A[@]}" b',
        'A="--x"; A+=" --y"; show $A',
        'RUN="show --n 2"; $RUN t.py; CMD=(show "a b"); "${CMD[@]}" c',
        "CMD=\"show 'a b' \\\n c\"; eval $CMD",
        'show "$@" $# "$2" ${4:-none} "${@:2}" $*; shift 2; show "$@"',
        "set -- p q; show $2",
        "N=3; show $((N * 2 + 1)) $(( ($N + 1) / 3 )) $((-7 / 2)) $((-7 % 2)) $((N > 2))",
        'read -r -d "" A <<EOF\none \\\n  two $((1 + 1))\nEOF\nshow $A',
        "A=$(cat <<'EOF'\nit's (one\nEOF\n)\nshow \"$A\"",
        "cat <<-EOF > notes\n\tshow no\n\tEOF\nshow yes",
        "cat <<A; cat <<B\nshow 1\nA\nshow 2\nB\nshow 3",
        ": '\nshow no\n'\nshow yes",
        'go() { local A=$1; show $A "${@:2}"; }; A=out; go in x y; show $A',
        "function go {\n show 1\n return\n show 2\n}\nunused() { show 3; }\ngo",
        'main() { show "$@"; }\nmain "$@"',
        "for n in 1 2 3; do [ $n = 2 ] && continue; show $n; done",
        "for n in 1 2 3\ndo\n show $n\n if [ $n -ge 2 ]; then break; fi\ndone",
        'while [[ $# -gt 0 ]]; do case $1 in -m|--model) M=$2; shift 2;; --f*) F=1; shift;; *) exit;; esac; done; show "$M" $F',  # noqa: E501
        'A=b; if [ "$A" = a ]; then show 1; elif [[ $A == b* && -n $A ]]; then show 2; else show 3; fi',
        'A=ab; if [[ $A == "a*" ]]; then show 1; fi; if ! [ -z "$A" ]; then show 2; fi; (( 2 > 1 )) && show 3',
        "false || show 1; true || show 2; false && show 3 || show 4",
        "A=1; (A=2; show $A); { A=3; }; show $A; A=4 | cat; show $A",
        "show 1; exit 0; show 2",
        "show a 2>&1 >log </dev/null | tee -a log; show b &> log; show 2 > log",
        "SEEN=1; show; export SEEN; show; SEEN=2 show; show; unset SEEN; show",
        "set -a; SEEN=1; set +a; show",
        "declare -x SEEN=5; declare -a A=(1 2); readonly B=3; show ${A[1]} $B",
        'D="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"; show $D/t.py "$(basename /a/b)" `echo x`',
        "source settings.sh 8; show $FROM_FILE $1",
        "time show 1; ! show 2",
    ],
)
def test_a_script_that_its_text_decides_is_read_as_bash_runs_it(text):
    write("settings.sh", "FROM_FILE=$1")
    expected = by_bash(text)
    assert expected
    assert by_reader(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "A=$(nproc); show $A",
        "A=1; if [ -f x ]; then A=2; fi; show $A",
        "A=1; grep -q a b && A=2; show $A",
        "A=1; [ -f x ] || A=2; show $A",
        'A=1; case "$(hostname)" in gpu*) A=2;; esac; show $A',
        "A=1; while read line; do A=2; done < list; show $A",
        "A=1; B=1; for f in *.txt; do A=$B; B=2; done; show $A",
        "A=1; for ((i = 0; i < 3; i++)); do A=$((A + 1)); done; show $A",
        "A=1; ((A++)); show $A",
        "A=1; let A+=1; show $A",
        "A=1; read A; show $A",
        "A=1; printf -v A %d 2; show $A",
        "A=(1 2); A[0]=3; show ${A[0]}",
        "A=1; source elsewhere.sh; show $A",
        "source elsewhere.sh; show ${A:-1}",
        "export $(cat .env); show ${A:-1}",
        "A=1; f() { [ -f x ] && return; A=2; }; f; show $A",
        'A=1; while getopts "a:" o; do A=$OPTARG; done; show $A',
        "A=$(if [ -f x ]; then echo 1; else echo 2; fi); show $A",
        "A=$(echo 1,2 | tr , ' '); show $A",
        "A=$(nproc); show ${A:-1}",
        "show {1..3}",
        "show $((1in 2))",
        "show $ELSEWHERE",
        'if [ -z "${MODEL:-}" ]; then exit 1; fi; show $MODEL',
        "A=1; if [ -f x ]; then f() { A=2; }; else f() { A=3; }; fi; f; show $A",
    ],
)
def test_what_only_running_it_would_tell_is_unknown(text):
    ((_, value),) = by_reader(text)
    assert "$" in value


def test_a_branch_that_exits_leaves_the_rest_known():
    assert by_reader("A=1; if [ ! -f x ]; then A=2; exit 1; fi; show $A") == [["unset", "1"]]


@pytest.mark.parametrize(
    "text", ['A="--x 1"; [ -f y ] && A="$A --y"; show $A', "A=(--x 1); [ -f y ] && A+=(--y); show ${A[@]}"]
)
def test_flags_that_a_branch_only_adds_to_are_kept(text):
    assert by_reader(text) == [["unset", "--x", "1", "$(more)"]]


@pytest.mark.parametrize(
    ("rest", "problem"),
    [
        ("show 'b", "line 2: the quote ' is never closed"),
        ("if true; then\nshow b", "line 3: `fi` was expected"),
        ("done", "line 2: `done` has no block to close"),
        ("show (b)", "line 2: `(` was not expected"),
        ("$(" * 100, "nested more than"),
        ("f() { show " + '"${A:-' * 15 + "$(f)" + '}"' * 15 + "; }; f", "exceed envdoctor's limits"),
        ("f() { f; }; f", "exceed envdoctor's limits"),
    ],
)
def test_the_commands_before_a_line_that_is_not_understood_are_kept(rest, problem):
    script = read_shell(f"show a\n{rest}", Command([], Source("file", "job.sh"), {}))
    assert [command.words for command in script.commands] == [["show", "a"]]
    assert problem in script.problem


@given(st.lists(st.text("ab -=\"'\\;|&<>#(){}`\n", max_size=6).filter(lambda word: "\\ " not in word), max_size=5))
def test_quoted_words_come_back(words):
    assert by_reader(shlex.join(["show", *words])) == [["unset", *words]]


_VALUES = st.sampled_from(["1", "2", "''", '"x y"', "$A", '"$B"', "${A:-3}", "${B:+4}", "$(uname)", "x$A", "${A%x}"])
_TESTS = st.sampled_from(
    ["true", "false", '[ "$A" = 1 ]', '[ -z "$B" ]', "[[ $A != $B ]]", "[ -f job.sh ]", "[ -f no ]"]
)
_STATEMENTS = st.recursive(
    st.builds("{}={}".format, st.sampled_from(["A", "B", "A+", "export SEEN"]), _VALUES),
    lambda inner: (
        st.builds("{}; {}".format, inner, inner)
        | st.builds("if {}; then {}; else {}; fi".format, _TESTS, inner, inner)
        | st.builds("{} && {} || {{ {}; }}".format, _TESTS, _TESTS, inner)
        | st.builds("for B in 1 2; do {}; {} && break; done".format, inner, _TESTS)
        | st.builds("case $A in 1) {};; *) {};; esac".format, inner, inner)
        | st.builds("( {} )".format, inner)
        | st.builds("f() {{ local B=2; {} && return; {}; }}; f".format, _TESTS, inner)
    ),
    max_leaves=6,
)


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(_STATEMENTS)
def test_a_value_is_the_one_that_bash_finds_or_unknown(statements):
    text = f'A=1; B=\n{statements}\nshow "$A" "$B"'
    (read,), (real,) = by_reader(text), by_bash(text)
    assert [truth if "$" in value else value for value, truth in zip(read, real, strict=True)] == real


_KEYWORDS = "if then elif else fi for in do done while case esac eval source shift local read cd return break echo show"
_SIGNS = ";; { } ( ) (( )) [[ ]] $( ${ $(( ' \" ` \\ ; && | & < > <<E E A A= A+=( $A ${A ${# [ ] : - % / @ 1 f() f"
_PIECES = [*_KEYWORDS.split(), *_SIGNS.split(), "\n"]


@settings(max_examples=500)
@given(st.lists(st.tuples(st.sampled_from(_PIECES), st.sampled_from(["", " "])).map("".join), max_size=14).map("".join))
def test_any_text_is_read_or_has_a_problem(text):
    script = read_shell(text, Command([], Source("file", "job.sh"), {}))
    for command in script.commands:
        assert command.words
    if script.problem is not None:
        assert "job.sh" in script.problem


@pytest.mark.parametrize(("line", "limit"), [('A="x$A$A"', "expand to more"), ("#" * 200, "128 KiB")])
def test_a_script_past_a_limit_is_refused(line, limit):
    with pytest.raises(RefusedInputError, match=limit):
        read_shell(f"{line}\n" * 1000, Command([], Source("file", "job.sh"), {}))
