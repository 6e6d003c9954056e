"""Parses bash text into a syntax tree."""

import re
from collections.abc import Iterator

from msgspec import Struct

from envdoctor.model.errors import EnvdoctorError


class Text(Struct, tag=True):
    """Literal text in a word."""

    text: str
    quoted: bool


class Parameter(Struct, tag=True):
    """`$name`, or `${name[index]operator operand}`."""

    name: str
    quoted: bool
    prefix: str = ""  # `#` for the length, `!` for indirection
    index: "Word | None" = None
    operator: str = ""
    operand: "Word" = []


class Substitution(Struct, tag=True):
    """`$(...)`, or a command in backquotes."""

    body: "list[Node]"
    quoted: bool
    typed: str  # as it is written in the script


class Arithmetic(Struct, tag=True):
    """`$((...))` in a word, or `((...))` as a command."""

    expression: "Word"


Word = list[Text | Parameter | Substitution | Arithmetic]


class Assignment(Struct, tag=True):
    """`name=value`, `name+=value`, `name[index]=value` or `name=(values)`."""

    name: str
    values: list[Word]  # one, unless it is an array
    is_array: bool
    appends: bool
    indexed: bool


class Redirection(Struct, tag=True):
    """`2>file`, `<<END` and the like."""

    descriptor: str
    operator: str
    target: Word  # for a here-document, its text


class SimpleCommand(Struct, tag=True):
    """A program, builtin or function with its arguments. It may also be only assignments."""

    assignments: list[Assignment]
    words: list[Word]
    redirections: list[Redirection]


class Pipeline(Struct, tag=True):
    """Commands joined by `|`, or one command after `!`."""

    commands: "list[Node]"
    negated: bool


class AndOr(Struct, tag=True):
    """Commands joined by `&&` and `||`. `rest` has each operator with the command after it."""

    first: "Node"
    rest: "list[tuple[str, Node]]"


class Group(Struct, tag=True):
    """`{ ...; }`, `( ... )`, or any command that has redirections or runs in the background."""

    body: "list[Node]"
    subshell: bool = False
    redirections: list[Redirection] = []


class If(Struct, tag=True):
    """An `if`. `branches` has the condition and the body of the `if` and of each `elif`."""

    branches: "list[tuple[list[Node], list[Node]]]"
    otherwise: "list[Node]"


class While(Struct, tag=True):
    """A `while` or `until` loop, or `for ((...))`."""

    condition: "list[Node]"
    body: "list[Node]"
    until: bool = False


class For(Struct, tag=True):
    """`for name in words`, or `select`."""

    name: str
    words: list[Word]
    body: "list[Node]"


class Case(Struct, tag=True):
    """A `case`. `arms` has the patterns and the body of each arm."""

    subject: Word
    arms: "list[tuple[list[Word], list[Node]]]"


class Function(Struct, tag=True):
    """The definition of a function."""

    name: str
    body: "Node"


class ExtendedTest(Struct, tag=True):
    """A `[[ ... ]]` test."""

    words: list[Word]


Node = SimpleCommand | Pipeline | AndOr | Group | If | While | For | Case | Function | ExtendedTest | Arithmetic

DECLARATIONS = ("export", "local", "declare", "typeset", "readonly")

_MAX_DEPTH = 40
_BLANKS = re.compile(r"(?:[^\S\n]+|\\\n|\\\Z)*(?:#[^\n]*)?")
_KEYWORD = re.compile(r"(?:[a-z]+|[{}!]|\[\[|\]\])(?=[\s;&|()<>]|\Z)")
_CLOSERS = ("then", "elif", "else", "fi", "do", "done", "esac", "}")
_CLOSING_OPERATOR = re.compile(r"\)|;;&?|;&|\Z")
_AND_OR = re.compile(r"&&|\|\|")
_PIPE = re.compile(r"\|(?!\|)&?")
_SEPARATOR = re.compile(r";(?![;&])|&")
_REDIRECTION = re.compile(r"(\d{0,4}|\{\w+\})(<<<|<<-?|&>>?|[<>]&|>>|>\||<>|[<>](?!\())")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^\]\n]{0,200}\])?(\+?)=")
_FUNCTION = re.compile(r"function[ \t]+([\w:.-]+)(?:[ \t]*\([ \t]*\))?|([\w:.-]+)[ \t]*\([ \t]*\)")
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_UNBRACED = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.ASCII)
_BRACED = re.compile(r"([#!](?=[\w@*]))?(\w+|[@*#?$!-])?", re.ASCII)
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|//?|\^\^?|,,?|[:@]")
_PLAIN = re.compile(r"[^\s;&|()<>'\"\\$`}\]]+|.", re.DOTALL)
_BACKQUOTED = re.compile(r"`((?:\\.|[^`\\])*)`", re.DOTALL)
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_C_QUOTED = re.compile(r"\$'((?:\\.|[^'\\])*)'", re.DOTALL)
_C_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_PATTERN_GROUP = re.compile(r"(?<=[?*+@!])\([^()\n]*\)")
_TEST_OPERATOR = re.compile(r"[&|]{1,2}|[()<>]")
_WORD_ENDS = " \t\n\r\f\v\u00a0;&|()<>"


def parse(text: str, name: str) -> Iterator[Node]:
    """Yields each top-level command. As in bash, those before a syntax error are yielded before it is raised."""
    return _Parser(text, name).script()


class _Parser:
    """A recursive-descent parser. A method that is named after a construct consumes it and returns its node."""

    def __init__(self, text: str, name: str, depth: int = 0) -> None:
        self._text, self._name, self._depth = text, name, depth
        self._position = 0
        self._pending: list[tuple[Redirection, str, bool]] = []  # here-documents: the delimiter, and is it quoted?

    def script(self) -> Iterator[Node]:
        while self._skip_lines() < len(self._text):
            line = [self._statement()]
            while self._skip_blanks() < len(self._text) and not self._peek("\n"):
                line.append(self._statement())
            self._skip_lines()  # which reads the line's here-documents
            yield from line

    def _error(self, problem: str, at: int | None = None) -> EnvdoctorError:
        line = self._text.count("\n", 0, self._position if at is None else at) + 1
        return EnvdoctorError(f"{self._name}, line {line}: {problem}")

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self._position):
            self._position = match.end()
        return match

    def _peek(self, *texts: str) -> bool:
        """Does one of these texts come next?"""
        return self._text.startswith(texts, self._position)

    def _accept(self, text: str) -> bool:
        """Consumes the text if it comes next, and returns whether it did."""
        if found := self._peek(text):
            self._position += len(text)
        return found

    def _skip_blanks(self) -> int:
        self._match(_BLANKS)
        return self._position

    def _skip_lines(self) -> int:
        """Skips blanks, comments, line ends and here-documents, and returns the new position."""
        self._skip_blanks()
        while self._accept("\n"):
            self._read_here_documents()
            self._skip_blanks()
        return self._position

    def _peek_keyword(self) -> str:
        """Returns the next word without consuming it, if it may be a keyword."""
        match = _KEYWORD.match(self._text, self._skip_blanks())
        return match[0] if match else ""

    def _accept_keyword(self, keyword: str) -> bool:
        return self._peek_keyword() == keyword and self._accept(keyword)

    def _expect(self, keyword: str) -> None:
        self._skip_lines()
        if not (self._accept(")") if keyword == ")" else self._accept_keyword(keyword)):
            raise self._error(f"`{keyword}` was expected")

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise self._error(f"the script is nested more than {_MAX_DEPTH} levels deep")

    def _block(self, closer: str = "") -> list[Node]:
        nodes = []
        while not _CLOSING_OPERATOR.match(self._text, self._skip_lines()) and self._peek_keyword() not in _CLOSERS:
            nodes.append(self._statement())
        if closer:
            self._expect(closer)
        return nodes

    def _statement(self) -> Node:
        first, rest = self._pipeline(), []
        while operator := self._match(_AND_OR):
            self._skip_lines()
            rest.append((operator[0], self._pipeline()))
        node = AndOr(first, rest) if rest else first
        separator = self._match(_SEPARATOR)
        return Group([node], subshell=True) if separator and separator[0] == "&" else node

    def _pipeline(self) -> Node:
        negated = self._accept_keyword("!")
        if self._accept_keyword("time"):
            self._skip_blanks()
            self._accept("-p ")
        commands = [self._command()]
        while self._match(_PIPE):
            self._skip_lines()
            commands.append(self._command())
        return Pipeline(commands, negated) if negated or len(commands) > 1 else commands[0]

    def _command(self) -> Node:
        self._descend()
        node = self._compound()
        if node is None:
            node = self._simple()
        elif redirections := list(iter(self._redirection, None)):
            node = Group([node], redirections=redirections)
        self._skip_blanks()
        self._depth -= 1
        return node

    def _compound(self) -> Node | None:
        keyword = self._peek_keyword()
        if keyword in _CLOSERS:
            raise self._error(f"`{keyword}` has no block to close")
        if function := self._match(_FUNCTION):
            self._skip_lines()
            return Function(function[1] or function[2], self._command())
        if self._accept("(("):
            return self._arithmetic()
        if self._accept("("):
            return Group(self._block(")"), subshell=True)
        if keyword not in ("{", "if", "while", "until", "for", "select", "case", "[["):
            return None
        self._accept(keyword)
        match keyword:
            case "{":
                return Group(self._block("}"))
            case "if":
                return self._if()
            case "while" | "until":
                return While(self._block("do"), self._block("done"), until=keyword == "until")
            case "case":
                return self._case()
            case "[[":
                return self._test()
        return self._for()

    def _if(self) -> If:
        branches = [(self._block("then"), self._block())]
        while self._accept_keyword("elif"):
            branches.append((self._block("then"), self._block()))
        otherwise = self._block() if self._accept_keyword("else") else []
        self._expect("fi")
        return If(branches, otherwise)

    def _for(self) -> Node:
        self._skip_blanks()
        counter = self._arithmetic() if self._accept("((") else None
        name = self._match(_NAME)
        self._skip_lines()
        words: list[Word] = self._words() if self._accept_keyword("in") else [[Parameter("@", quoted=True)]]
        self._accept(";")
        self._expect("do")
        body = self._block("done")
        if counter:
            return While([counter], body)
        if name is None:
            raise self._error("the loop has no variable")
        return For(name[0], words, body)

    def _case(self) -> Case:
        self._skip_blanks()
        subject, arms = self._word(), []
        self._expect("in")
        while self._skip_lines() < len(self._text) and self._peek_keyword() != "esac":
            self._accept("(")
            patterns = self._words()
            while self._accept("|"):
                patterns += self._words()
            self._expect(")")
            arms.append((patterns, self._block()))
            if self._peek(";&", ";;&"):
                raise self._error("envdoctor cannot read a `case` that falls through")
            self._accept(";;")
        self._expect("esac")
        return Case(subject, arms)

    def _test(self) -> ExtendedTest:
        words: list[Word] = []
        while self._skip_lines() < len(self._text) and self._peek_keyword() != "]]" and not self._peek(";"):
            operator = self._match(_TEST_OPERATOR)
            words.append([Text(operator[0], quoted=False)] if operator else self._word())
        self._expect("]]")
        return ExtendedTest(words)

    def _simple(self) -> SimpleCommand:
        node = SimpleCommand([], [], [])
        declares = False
        while True:
            if redirection := self._redirection():
                node.redirections.append(redirection)
            elif (declares or not node.words) and (assignment := self._assignment()):
                node.assignments.append(assignment)
            elif word := self._word():
                if not node.words:
                    declares = any(word == [Text(builtin, quoted=False)] for builtin in DECLARATIONS)
                node.words.append(word)
            elif (node.words or node.assignments or node.redirections) and not self._peek("("):
                return node
            else:
                found = self._text[self._position : self._position + 1].strip()
                raise self._error(f"`{found}` was not expected" if found else "a command was expected")

    def _assignment(self) -> Assignment | None:
        if not (match := self._match(_ASSIGNMENT)):
            return None
        values: list[Word] = []
        if is_array := self._accept("("):
            while self._skip_lines() and (words := self._words()):
                values += words
            self._expect(")")
        else:
            values = [self._word()]
        return Assignment(match[1], values, is_array, appends=bool(match[3]), indexed=bool(match[2]))

    def _redirection(self) -> Redirection | None:
        self._skip_blanks()
        if not (match := self._match(_REDIRECTION)):
            return None
        start = self._skip_blanks()
        redirection = Redirection(match[1], match[2], self._word())
        if match[2] in ("<<", "<<-"):
            typed = self._text[start : self._position]
            delimiter = re.sub(r"""['"\\]""", "", typed)
            self._pending.append((redirection, delimiter, delimiter != typed))
        return redirection

    def _read_here_documents(self) -> None:
        pending, self._pending = self._pending, []
        for redirection, delimiter, quoted in pending:
            indent = r"\t*" if redirection.operator == "<<-" else ""
            end = re.compile(rf"^{indent}{re.escape(delimiter)}$\n?|\Z", re.MULTILINE).search(
                self._text, self._position
            )
            assert end
            body, self._position = self._text[self._position : end.start()], end.end()
            if indent:
                body = re.sub(r"(?m)^\t+", "", body)
            parser = _Parser(body, f"a here-document of {self._name}", self._depth)
            redirection.target = [Text(body, quoted=True)] if quoted else parser._parts("", quoted=True)

    def _words(self) -> list[Word]:
        words = []
        while self._skip_blanks() < len(self._text) and (word := self._word()):
            words.append(word)
        return words

    def _word(self) -> Word:
        if self._accept("<(") or self._accept(">("):
            self._block(")")
            return [Text("$(pipe)", quoted=True)]
        word = self._parts(_WORD_ENDS, quoted=False)
        while group := self._match(_PATTERN_GROUP):
            word += [Text(group[0], quoted=False), *self._parts(_WORD_ENDS, quoted=False)]
        return word

    def _parts(self, ends: str, *, quoted: bool) -> Word:
        """Parses the parts of a word, up to one of the characters in `ends`."""
        self._descend()
        parts: Word = []
        while (character := self._text[self._position : self._position + 1]) and character not in ends:
            if character == "\\":
                parts += self._escape(ends, quoted=quoted)
            elif character == "$":
                parts += self._dollar(quoted=quoted)
            elif character == "`":
                inner = re.sub(r"\\([$`\\])", r"\1", self._enclosed(_BACKQUOTED))
                body = list(_Parser(inner, f"a substitution in {self._name}", self._depth).script())
                parts.append(Substitution(body, quoted, f"$({inner})"))
            elif character == "'" and not quoted:
                parts.append(Text(self._enclosed(_SINGLE_QUOTED), quoted=True))
            elif character == '"' and ends:  # in a here-document it is plain text
                parts += self._double_quoted()
            elif plain := self._match(_PLAIN):
                parts.append(Text(plain[0], quoted))
        self._depth -= 1
        return parts

    def _escape(self, ends: str, *, quoted: bool) -> Word:
        following = self._text[self._position + 1 : self._position + 2]
        if quoted and following not in f"$`\\\n{ends}":
            self._position += 1
            return [Text("\\", quoted=True)]
        self._position += 1 + len(following)
        return [Text(following, quoted=True)] if following.strip("\n") else []

    def _enclosed(self, pattern: re.Pattern[str]) -> str:
        if not (match := self._match(pattern)):
            raise self._error(
                f"the quote {self._text[self._position : self._position + 2].lstrip('$')[0]} is never closed"
            )
        return match[1]

    def _double_quoted(self) -> Word:
        start = self._position
        self._position += 1
        parts = self._parts('"', quoted=True)
        if not self._accept('"'):
            raise self._error('the quote " is never closed', start)
        return parts or [Text("", quoted=True)]

    def _dollar(self, *, quoted: bool) -> Word:
        start = self._position
        if not quoted and self._peek("$'"):
            escaped = self._enclosed(_C_QUOTED)
            return [Text(re.sub(r"\\(.)", lambda match: _C_ESCAPES.get(match[1], "$(...)"), escaped), quoted=True)]
        self._position += 1
        if self._accept("(("):
            return [self._arithmetic()]
        if self._accept("("):
            return [Substitution(self._block(")"), quoted, self._text[start : self._position])]
        if self._accept("{"):
            return [self._braced(start, quoted=quoted)]
        if name := self._match(_UNBRACED):
            return [Parameter(name[0], quoted)]
        return [] if not quoted and self._peek('"') else [Text("$", quoted)]

    def _braced(self, start: int, *, quoted: bool) -> Parameter:
        name = self._match(_BRACED)
        assert name
        parameter = Parameter(name[2] or "", quoted, prefix=name[1] or "")
        if self._accept("["):
            parameter.index = self._parts("]}", quoted=False)
            self._accept("]")
        if operator := self._match(_OPERATOR):
            parameter.operator = operator[0]
        # A pattern keeps its meaning inside double quotes.
        parameter.operand = self._parts("}", quoted=quoted and not parameter.operator.startswith(("#", "%", "/")))
        if not self._accept("}"):
            raise self._error("`${` is never closed", start)
        return parameter

    def _arithmetic(self) -> Arithmetic:
        start, unclosed = self._position, 0
        expression = self._parts("()", quoted=True)
        while unclosed or not self._accept("))"):
            bracket = self._text[self._position : self._position + 1]
            unclosed += 1 if bracket == "(" else -1
            if not bracket or unclosed < 0:
                raise self._error("`((` is never closed", start)
            self._position += 1
            expression += [Text(bracket, quoted=True), *self._parts("()", quoted=True)]
        return Arithmetic(expression)
