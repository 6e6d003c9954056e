"""Works out which commands a shell script would start, without running anything.

Variables, functions, loops and tests are followed as far as the text decides them. Where it does not, each way is
followed, and a variable on which the ways disagree becomes unknown: its value has a `$` in it.
"""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

from envdoctor.jobs.paths import locate
from envdoctor.jobs.shell import syntax
from envdoctor.jobs.shell.words import (
    MORE,
    UNKNOWN,
    Values,
    calculate,
    compare,
    fields,
    integer,
    is_known,
    matches,
    pattern_of,
    text_of,
)
from envdoctor.model.errors import EnvdoctorError, RefusedInputError
from envdoctor.model.source import Source
from envdoctor.runtime.files import read_text

Variables = dict[str, str]

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
MAX_KIB = 128

_MAX_TEXT_KIB = 8 * MAX_KIB
_MAX_STEPS = 200_000
_VARIABLES_PER_STEP = 50  # copying this many costs about as much as one command
_MAX_DEPTH = 60
_MAX_ROUNDS = 32  # of a loop, before the rest are taken together
# Scripts that set up Python or the login shell. They leave the job's own variables alone.
_SETUP_SCRIPT = re.compile(r"activate|conda\.sh|mamba\.sh|bashrc|profile|zshrc|/init/|modules\.sh|lmod")
_SCHEDULERS_VARIABLES = ("SLURM_", "PBS_")
_TOO_FAR = "its loops and calls go further than envdoctor follows them"
_ARGUMENTS = "@"  # the positional parameters are kept as an array of this name


class Command(NamedTuple):
    """A program that is started, and what it is given."""

    words: list[str]
    source: Source
    variables: Variables  # the exported ones
    folder: str = ""  # relative to envdoctor's own
    stdin: str | None = None  # a here-document
    certain: bool = True  # it depends on no test whose result is unknown
    written: frozenset[str] = frozenset()  # the files that earlier commands wrote to


class Script(NamedTuple):
    commands: list[Command]
    problem: str | None = None  # why the rest of it was not read


def read_shell(text: str, start: Command, arguments: Sequence[str] | None = None) -> Script:
    """The commands of a script that is started as `start` says. `arguments` is None where they are not known."""
    return _Shell(start, arguments).read(text)


@dataclass
class _State:
    values: dict[str, Values]
    exported: set[str]
    folder: str
    certain: bool
    exports_all: bool = False
    clouded: bool = False  # code that was not read may have set any variable
    alive: bool = True  # false after exit, return, break or continue

    def copy(self) -> "_State":
        return replace(self, values=dict(self.values), exported=set(self.exported))


@dataclass
class _Streams:
    stdin: str | None = None
    stdout: list[str] = field(default_factory=list)


class _Shell:
    """Each way of running a node returns whether it succeeds, or None if that is not known."""

    def __init__(self, start: Command, arguments: Sequence[str] | None) -> None:
        self._source, self._inherited, self._written = start.source, start.variables, start.written
        self._state = _State({"0": (start.source.name,)}, set(), start.folder, start.certain)
        if arguments is not None:
            self._state.values[_ARGUMENTS] = tuple(arguments)
        self._streams = _Streams()
        self._functions: dict[str, syntax.Node] = {}
        self._locals: list[dict[str, Values | None]] = []  # what each running function has hidden
        self._jumps: dict[str, list[_State]] = {"return": [], "break": [], "continue": []}
        self._commands: list[Command] = []
        self._steps = self._text = self._depth = self._rounds = 0

    def read(self, text: str) -> Script:
        try:
            self._run_text(text, self._source.name)
        except RefusedInputError:
            raise
        except EnvdoctorError as error:
            return Script(self._commands, str(error))
        except RecursionError:
            return Script(self._commands, f"{self._source}: {_TOO_FAR}")
        return Script(self._commands)

    def lookup(self, name: str) -> Values | None:
        state = self._state
        if name in state.values:
            return state.values[name]
        arguments = state.values.get(_ARGUMENTS)
        if name in ("@", "*") or (name.isdecimal() and arguments is None):
            return arguments
        if name.isdecimal() and arguments is not None and (number := integer(name)):
            return (UNKNOWN,) if MORE in arguments[:number] else arguments[number - 1 : number]
        if name == "#" and arguments is not None and MORE not in arguments:
            return (str(len(arguments)),)
        if name == "PWD":
            return (_absolute(state.folder),)
        if name == "BASH_SOURCE":
            return (self._source.name,)
        if name in self._inherited:
            return (self._inherited[name],)
        scheduled = name.startswith(_SCHEDULERS_VARIABLES) and "SLURM_JOB_ID" in self._inherited
        return (f"${{{name}}}",) if name.isidentifier() and (state.clouded or scheduled) else None

    def assign(self, name: str, values: Values) -> None:
        self._state.values[name] = values
        if self._state.exports_all:
            self._state.exported.add(name)

    def output_of(self, body: list[syntax.Node]) -> str:
        with self._redirected(self._streams.stdin) as output, self._subshell():
            self._run_all(body)
        return UNKNOWN if UNKNOWN in output else "".join(output)

    def count_text(self, length: int) -> None:
        self._text += length
        if self._text > _MAX_TEXT_KIB * 2**10:
            if self._rounds:  # a sweep gets there by repetition, with no value out of the ordinary
                raise EnvdoctorError(f"{self._source}: {_TOO_FAR}")
            raise RefusedInputError(
                f"{self._source}: its variables expand to more than the limit of {_MAX_TEXT_KIB} KiB"
            )

    def _count_steps(self, variables: int = 0) -> None:
        self._steps += 1 + variables // _VARIABLES_PER_STEP
        if self._steps > _MAX_STEPS or self._depth > _MAX_DEPTH:
            raise EnvdoctorError(f"{self._source}: {_TOO_FAR}")

    def _copy(self, *, certain: bool = True) -> _State:
        self._count_steps(len(self._state.values))
        state = self._state.copy()
        state.certain &= certain
        return state

    @contextmanager
    def _subshell(self) -> Iterator[None]:
        outer, jumps = self._state, self._jumps
        self._state, self._jumps = self._copy(), {kind: [] for kind in jumps}
        yield
        self._state, self._jumps = outer, jumps

    @contextmanager
    def _redirected(self, stdin: str | None) -> Iterator[list[str]]:
        outer, self._streams = self._streams, _Streams(stdin)
        yield self._streams.stdout
        self._streams = outer

    @contextmanager
    def _landing(self, jump: str) -> Iterator[None]:
        """The end of a function or loop, where the ways that left it early join the one that ran through."""
        outer, self._jumps[jump] = self._jumps[jump], []
        certain = self._state.certain
        yield
        self._join([self._state, *self._jumps[jump]], certain)
        self._jumps[jump] = outer

    def _join(self, states: Iterable[_State | None], certain: bool) -> None:
        self._state = _merged(states) or replace(self._state, alive=False)
        self._state.certain = certain

    def _run_text(self, text: str, name: str) -> None:
        if len(text) > MAX_KIB * 2**10:
            raise RefusedInputError(f"{name} is larger than the limit of {MAX_KIB} KiB for a shell script")
        text = re.sub(r"\\[^\S\n]+\n", "\\\\\n", text)  # pasted lines gain trailing spaces
        for node in syntax.parse(text, name):
            self._run(node)
            if not self._state.alive:
                break

    def _run_all(self, nodes: Sequence[syntax.Node]) -> bool | None:
        status: bool | None = True
        for node in nodes:
            status = self._run(node)
        return status

    def _run(self, node: syntax.Node) -> bool | None:
        if not self._state.alive:
            return None
        self._depth += 1
        self._count_steps()
        status = self._dispatch(node)
        self._depth -= 1
        return status

    def _dispatch(self, node: syntax.Node) -> bool | None:
        match node:
            case syntax.Simple():
                with self._redirections(node.redirections):
                    return self._simple(node)
            case syntax.Group(subshell=True):
                with self._subshell():
                    return self._run_all(node.body)
            case syntax.Group():
                with self._redirections(node.redirections):
                    return self._run_all(node.body)
            case syntax.Pipeline():
                status = self._pipe(node.commands) if len(node.commands) > 1 else self._run(node.commands[0])
                return None if status is None else status != node.negated
            case syntax.AndOr():
                certain = self._state.certain
                passed, failed = self._outcomes([node])
                self._join([passed, failed], certain)
                return None if passed and failed else passed is not None
            case syntax.Test():
                return self._extended_test(node.words)
            case syntax.Arithmetic():
                number = calculate(text_of(node.expression, self), self)
                return None if number is None else number != 0
            case syntax.Function():
                self._define(node)
            case syntax.If():
                self._if(node)
            case syntax.Case():
                self._case(node)
            case syntax.While():
                self._while(node)
            case syntax.For():
                self._for(node)
        return None

    @contextmanager
    def _redirections(self, redirections: Sequence[syntax.Redirection]) -> Iterator[None]:
        stdin, diverted = self._streams.stdin, False
        for each in redirections:
            target = text_of(each.target, self)
            if each.operator.startswith("<"):
                stdin = target if each.operator.startswith("<<") else None
            else:
                diverted = diverted or each.descriptor in ("", "1")
                self._wrote([target])
        with self._redirected(stdin) as output:
            yield
        if not diverted:
            self._streams.stdout += output

    def _wrote(self, paths: Iterable[str]) -> None:
        self._count_steps(len(self._written))
        self._written |= {posixpath.normpath(posixpath.join(self._state.folder, path)) for path in paths}

    def _pipe(self, nodes: Sequence[syntax.Node]) -> bool | None:
        stdin, status = self._streams.stdin, None
        for node in nodes:
            with self._redirected(stdin) as output, self._subshell():
                status = self._run(node)
            stdin = UNKNOWN if UNKNOWN in output else "".join(output)
        self._streams.stdout.append(stdin or "")
        return status

    def _split(self, status: bool | None) -> tuple[_State | None, _State | None]:
        if not self._state.alive:
            return None, None
        if status is None:
            self._streams.stdout.append(UNKNOWN)  # what the two ways print would be run together
            return self._copy(certain=False), self._copy(certain=False)
        return (self._state, None) if status else (None, self._state)

    def _outcomes(self, condition: Sequence[syntax.Node]) -> tuple[_State | None, _State | None]:
        """The state if the condition succeeds, and if it fails. None for what cannot happen."""
        if not condition or not isinstance(last := condition[-1], syntax.AndOr):
            return self._split(self._run_all(condition))
        passed, failed = self._outcomes([*condition[:-1], last.first])
        for operator, node in last.rest:
            if operator == "&&" and passed:
                self._state = passed
                passed, also_failed = self._outcomes([node])
                failed = _merged([failed, also_failed])
            elif operator == "||" and failed:
                self._state = failed
                also_passed, failed = self._outcomes([node])
                passed = _merged([passed, also_passed])
        return passed, failed

    def _branch(self, state: _State | None, body: Sequence[syntax.Node]) -> _State | None:
        if state is None:
            return None
        self._state = state
        self._run_all(body)
        return self._state

    def _if(self, node: syntax.If) -> None:
        certain, ends = self._state.certain, []
        rest: _State | None = self._state
        for condition, body in node.branches:
            if rest:
                self._state = rest
                passed, rest = self._outcomes(condition)
                ends.append(self._branch(passed, body))
        self._join([*ends, self._branch(rest, node.otherwise)], certain)

    def _case(self, node: syntax.Case) -> None:
        certain, ends, subject = self._state.certain, [], text_of(node.subject, self)
        rest: _State | None = self._state
        for patterns, body in node.arms:
            if rest:
                self._state = rest
                passed, rest = self._split(_any([matches(subject, pattern_of(each, self)) for each in patterns]))
                ends.append(self._branch(passed, body))
        self._join([*ends, rest], certain)

    def _while(self, node: syntax.While) -> None:
        with self._landing("break"):
            for _ in range(_MAX_ROUNDS):
                passed, failed = self._outcomes(node.condition)
                going, leaving = (failed, passed) if node.until else (passed, failed)
                self._state = going or leaving or self._state
                if not going:
                    return
                if leaving:
                    break
                self._round(node.body)
            self._any_number_of_rounds([*node.condition, *node.body])

    def _for(self, node: syntax.For) -> None:
        values = fields(node.words, self)
        listed = list(takewhile(lambda value: is_known(value) and not re.search(r"[*?\[]", value), values))
        with self._landing("break"):
            for value in listed[:_MAX_ROUNDS]:
                self.assign(node.name, (value,))
                self._round(node.body)
            if len(values) > len(listed[:_MAX_ROUNDS]):
                self.assign(node.name, (f"${{{node.name}}}",))
                self._any_number_of_rounds(node.body)

    def _round(self, body: Sequence[syntax.Node]) -> None:
        self._rounds += 1
        with self._landing("continue"):
            self._run_all(body)

    def _any_number_of_rounds(self, body: Sequence[syntax.Node]) -> None:
        """Repeats a loop's body until no further variable becomes unknown, and keeps the last round's commands."""
        first = len(self._commands)
        while self._state.alive:
            del self._commands[first:]
            before = self._copy()
            self._round(body)
            self._join([before, self._state], before.certain)
            if self._state == before:
                break
        self._streams.stdout.append(UNKNOWN)

    def _simple(self, node: syntax.Simple) -> bool | None:
        words = fields(node.words, self)
        if words and words[0] in syntax.DECLARATIONS:
            return self._declare(words, node.assignments)
        if not words:
            for assignment in node.assignments:
                self._assign(assignment)
            return None if any(isinstance(part, syntax.Substitution) for part in _parts(node.assignments)) else True
        with self._for_one_command(node.assignments):
            if words[0] in self._functions:
                return self._call(self._functions[words[0]], words[1:])
            return self._builtin(words[0], words[1:])

    @contextmanager
    def _for_one_command(self, assignments: Sequence[syntax.Assignment]) -> Iterator[None]:
        hidden = {each.name: self._state.values.get(each.name) for each in assignments}
        unexported = hidden.keys() - self._state.exported
        for assignment in assignments:
            self._assign(assignment)
        self._state.exported |= unexported
        yield
        self._state.exported -= unexported
        self._restore(hidden)

    def _restore(self, hidden: Mapping[str, Values | None]) -> None:
        for name, values in hidden.items():
            if values is None:
                self._state.values.pop(name, None)
            else:
                self._state.values[name] = values

    def _assign(self, node: syntax.Assignment) -> None:
        values = tuple(fields(node.values, self)) if node.is_array else (text_of(node.values[0], self),)
        if node.indexed or (node.is_array and any(value.startswith("[") for value in values)):
            values = (MORE,)
        elif node.appends:
            before = self.lookup(node.name) or ()
            values = (*before, *values) if node.is_array else ("".join([*before[:1], *values]), *before[1:])
            self.count_text(len(values) + len("".join(values[:1])))
        self.assign(node.name, values)

    def _declare(self, words: list[str], assignments: Sequence[syntax.Assignment]) -> bool:
        options = "".join(word for word in words if word.startswith("-"))
        quoted = [match for word in words[1:] if (match := ASSIGNMENT.fullmatch(word))]
        bare = [word for word in words[1:] if word.isidentifier()]
        names = [*bare, *(match[1] for match in quoted), *(each.name for each in assignments)]
        if self._locals and words[0] not in ("export", "readonly") and "g" not in options:
            for name in names:
                self._locals[-1].setdefault(name, self._state.values.get(name))
            self._state.values.update(dict.fromkeys(bare, ()))
        for assignment in assignments:
            self._assign(assignment)
        self._state.values.update({match[1]: (match[2],) for match in quoted})
        if not set(options).isdisjoint("Ailnu"):  # the value is transformed, or refers to another variable
            self._forget(names)
        if words[0] == "export" or "x" in options:
            self._state.exported.update(names)
            if not all(is_known(word) or ASSIGNMENT.fullmatch(word) for word in words):  # `export $(cat .env)`
                self._run_unseen(words)
        return True

    def _forget(self, names: Iterable[str]) -> None:
        for name in list(names):
            if name.isidentifier():
                self.assign(name, (f"${{{name}}}",))

    def _run_unseen(self, words: list[str]) -> None:
        """A command that runs, in this shell, code that cannot be read."""
        self._start(words)
        self._count_steps(len(self._state.values))
        self._forget(self._state.values)
        self._state.clouded = True

    def _define(self, node: syntax.Function) -> None:
        earlier = self._functions.get(node.name)
        if earlier is None or self._state.certain:
            self._functions[node.name] = node.body
        else:  # either definition may be the one in force, so a call is a test that nothing decides
            self._functions[node.name] = syntax.If([([syntax.Arithmetic([])], [earlier])], [node.body])

    def _call(self, body: syntax.Node, arguments: Sequence[str]) -> bool | None:
        self._locals.append({_ARGUMENTS: self._state.values.get(_ARGUMENTS)})
        self._state.values[_ARGUMENTS] = tuple(arguments)
        with self._landing("return"):
            status = self._run(body)
            if self._jumps["return"]:
                status = None
        self._restore(self._locals.pop())
        return status

    def _builtin(self, name: str, arguments: list[str]) -> bool | None:
        state = self._state
        operands = [word for word in arguments if not word.startswith("-")]
        match name:
            case "true" | ":" | "false":
                return name != "false"
            case "[" | "test":
                return _test(arguments[:-1] if name == "[" else arguments)
            case "exit" | "return" | "break" | "continue":
                if name in self._jumps:
                    self._jumps[name].append(self._copy())
                state.alive = False
            case "cd" | "pushd" | "popd":
                state.folder = posixpath.normpath(posixpath.join(state.folder, operands[0] if operands else UNKNOWN))
                if not is_known(*operands):
                    state.folder = UNKNOWN
            case "shift":
                self._shift(integer(arguments[0]) if arguments else 1)
            case "set":
                self._set(arguments)
            case "unset":
                state.values.update(dict.fromkeys(filter(str.isidentifier, operands), ()))
            case "read" | "mapfile" | "readarray" | "getopts":
                self._read(name, arguments)
                return None
            case "let":
                calculate(" ".join(arguments), self)
                return None
            case "printf" if "-v" in arguments:
                self._forget(operands[:1])
            case "eval":
                self._eval(" ".join(arguments))
                return None
            case "source" | "." if arguments:
                self._include(arguments)
                return None
            case _ if (output := self._output(name, arguments, operands)) is not None:
                self._streams.stdout.append(output)
            case _:
                if name in ("tee", "cp", "mv") or (name == "sed" and any(each[:2] == "-i" for each in arguments)):
                    self._wrote(operands[-1:])
                self._start([name, *arguments])
                state.alive = not (name == "exec" and arguments)
                return None
        return True

    def _output(self, name: str, arguments: list[str], operands: list[str]) -> str | None:
        """What one of the few commands that scripts compute paths and texts with prints."""
        if name == "echo":
            return f"{' '.join(arguments)}\n" if not re.fullmatch(r"-[neE]+", "".join(arguments[:1])) else UNKNOWN
        if name == "pwd":
            return f"{_absolute(self._state.folder)}\n"
        if name == "cat" and not arguments:
            return self._streams.stdin
        if len(operands) != 1 or not is_known(*operands):
            return None
        if name == "dirname":
            return f"{posixpath.dirname(operands[0].rstrip('/')) or ('/' if operands[0][:1] == '/' else '.')}\n"
        if name == "basename" and arguments == operands:
            return f"{posixpath.basename(operands[0].rstrip('/'))}\n"
        if name == "realpath" or (name == "readlink" and "-f" in arguments):
            return f"{_absolute(posixpath.join(self._state.folder, operands[0]))}\n"
        return None

    def _start(self, words: list[str]) -> None:
        state = self._state
        self._count_steps(len(self._inherited) + len(state.values))
        variables = dict(self._inherited)
        for name, values in state.values.items():
            if not values:
                variables.pop(name, None)
            elif name in state.exported or name in self._inherited:
                variables[name] = values[0]
        stdin = self._streams.stdin
        self._commands.append(
            Command(words, self._source, variables, state.folder, stdin, state.certain, self._written)
        )
        self._streams.stdout.append(UNKNOWN)

    def _shift(self, count: int | None) -> None:
        if (arguments := self._state.values.get(_ARGUMENTS)) is not None:
            known = count is not None and MORE not in arguments[:count]
            self._state.values[_ARGUMENTS] = arguments[count:] if known else (MORE,)

    def _set(self, arguments: list[str]) -> None:
        if "--" in arguments:
            self._state.values[_ARGUMENTS] = tuple(arguments[arguments.index("--") + 1 :])
        elif arguments and not arguments[0].startswith(("-", "+")):
            self._state.values[_ARGUMENTS] = tuple(arguments)
        elif arguments and ("a" in arguments[0] or "allexport" in arguments):
            self._state.exports_all = arguments[0].startswith("-")

    def _read(self, name: str, arguments: list[str]) -> None:
        stdin = self._streams.stdin
        if name == "read" and stdin is not None and arguments[:-1] in (["-r", "-d", ""], ["-rd", ""], ["-d", "", "-r"]):
            self.assign(arguments[-1], (stdin.strip(" \t\n"),))
        elif name == "getopts":
            self._forget([*arguments[1:2], "OPTARG", "OPTIND"])
        else:
            self._forget([*arguments, "REPLY"])

    def _eval(self, text: str) -> None:
        if not is_known(text[:1]) and len(text.split()) == 1:  # such as the hook that conda prints
            self._start(["eval", text])
        else:
            self._run_text(text, f"an eval in {self._source}")

    def _activate(self, environment: str) -> None:
        """What a virtual environment's `activate` does."""
        self.assign("PATH", (":".join([f"{environment}/bin", *(self.lookup("PATH") or ["${PATH}"])]),))
        self.assign("VIRTUAL_ENV", (environment,))
        self._state.exported |= {"PATH", "VIRTUAL_ENV"}

    def _include(self, arguments: list[str]) -> None:
        script = posixpath.join(_absolute(self._state.folder), os.path.expanduser(arguments[0]))  # noqa: PTH111
        if script.endswith("/bin/activate") and locate(f"{posixpath.dirname(script)}/../pyvenv.cfg"):
            self._activate(posixpath.normpath(f"{script}/../.."))
            return
        if _SETUP_SCRIPT.search(arguments[0]):
            self._start(["source", *arguments])
            return
        path = locate(arguments[0], folder=self._state.folder, beside=self._source.path)
        try:
            text = read_text(path) if path else None
        except RefusedInputError:
            text = None
        if path is None or text is None or len(text) > MAX_KIB * 2**10:
            self._run_unseen(["source", *arguments])
            return
        self.count_text(len(text))
        outer, self._source = self._source, Source("file", path)
        hidden = {_ARGUMENTS: self._state.values.get(_ARGUMENTS)} if arguments[1:] else {}
        self._state.values.update(dict.fromkeys(hidden, tuple(arguments[1:])))
        with self._landing("return"):
            self._run_text(text, path)
        self._restore(hidden)
        self._source = outer

    def _extended_test(self, words: Sequence[syntax.Word]) -> bool | None:
        """`[[ ... ]]`, whose words are not split, and which joins tests with && and ||."""
        alternatives: list[list[list[syntax.Word]]] = [[[]]]
        for word in words:
            typed = word[0].text if len(word) == 1 and isinstance(word[0], syntax.Text) and not word[0].quoted else ""
            if typed in ("(", ")", "=~"):
                return None
            if typed == "||":
                alternatives.append([[]])
            elif typed == "&&":
                alternatives[-1].append([])
            else:
                alternatives[-1][-1].append(word)
        return _any([_all([self._one_test(test) for test in tests]) for tests in alternatives])

    def _one_test(self, words: Sequence[syntax.Word]) -> bool | None:
        texts = [text_of(word, self) for word in words]
        if len(texts) in (3, 4) and texts[-2] in ("=", "==", "!=") and texts[:-3] in ([], ["!"]):
            same = matches(texts[-3], pattern_of(words[-1], self))
            return None if same is None else same != ((texts[-2] == "!=") != (len(texts) == 4))
        return _test(texts)


def _test(words: Sequence[str]) -> bool | None:
    """The result of `test`. Files are not looked at: the job may run elsewhere, or make them first."""
    if not is_known(*words):
        return None
    match words:
        case []:
            return False
        case [text] | ["-n", text]:
            return text != ""
        case ["-z", text]:
            return text == ""
        case [left, "=" | "==" | "!=" as operator, right]:
            return (left == right) != (operator == "!=")
        case ["!", *rest] if len(rest) <= 3:
            result = _test(rest)
            return None if result is None else not result
        case [left, operator, right]:
            return compare(left, operator, right)
    return None


def _any(results: Sequence[bool | None]) -> bool | None:
    return True if True in results else None if None in results else False


def _all(results: Sequence[bool | None]) -> bool | None:
    return False if False in results else None if None in results else True


def _parts(assignments: Sequence[syntax.Assignment]) -> Iterator[object]:
    return (part for assignment in assignments for word in assignment.values for part in word)


def _absolute(path: str) -> str:
    try:
        return os.path.abspath(path) if is_known(path) else UNKNOWN  # noqa: PTH100 - links stay, as in `pwd`
    except OSError:  # the working folder has been removed
        return UNKNOWN


def _merged(states: Iterable[_State | None]) -> _State | None:
    """What is true whichever of these ways was taken. None if the script goes on in none of them."""
    alive = [state for state in states if state and state.alive]
    if not alive:
        return None
    merged = alive[0].copy() if len(alive) > 1 else alive[0]
    for other in alive[1:]:
        for name in merged.values.keys() | other.values.keys():
            ours, theirs = merged.values.get(name), other.values.get(name)
            if ours != theirs:
                merged.values[name] = _either(name, ours or (), theirs or ())
        merged.exported |= other.exported
        merged.clouded |= other.clouded
        merged.exports_all |= other.exports_all
        merged.certain &= other.certain
        if merged.folder != other.folder:
            merged.folder = UNKNOWN
    return merged


def _either(name: str, ours: Values, theirs: Values) -> Values:
    """A value that is one of two. A list of flags that a branch only added to keeps its beginning."""
    is_array = name == _ARGUMENTS or max(len(ours), len(theirs)) > 1
    first, second = (ours, theirs) if is_array else (tuple(" ".join(each).split()) for each in (ours, theirs))
    shorter, longer = sorted((tuple(takewhile(MORE.__ne__, each)) for each in (first, second)), key=len)
    kept = shorter if longer[: len(shorter)] == shorter and name != _ARGUMENTS else ()
    if is_array:
        return (*kept, MORE)
    lists_flags = any(word.startswith("--") or word == MORE for word in (*first, *second))
    return (" ".join((*kept, MORE)),) if lists_flags else (f"${{{name}}}",)
