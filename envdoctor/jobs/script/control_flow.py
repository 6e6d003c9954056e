"""Works out which parts of a script run: its branches, its scopes, and the functions that it really calls."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MAX_BRANCH_DEPTH = 30  # that is searched for an enclosing one


@dataclass(eq=False)
class Branch:
    """Code that runs together: a module, a function, one side of an `if`, the body of a loop."""

    parent: "Branch | None" = None  # for a function, the one place that uses it
    certain: bool = False  # it runs whenever the script trains
    leads_to: list["Branch"] = field(default_factory=list)  # those that run whenever this one does

    def lies_in(self, other: "Branch") -> bool:
        """Whether this branch is the other one, or is reached only through it."""
        branch: Branch | None = self
        for _ in range(_MAX_BRANCH_DEPTH):
            if branch is other or branch is None:
                break
            branch = branch.parent
        return branch is other

    def mark_certain(self) -> None:
        """Mark this branch, those that it takes to get here, and all that must then run too."""
        pending: list[Branch | None] = [self]
        while pending:
            if (branch := pending.pop()) and not branch.certain:
                branch.certain = True
                pending += [branch.parent, *branch.leads_to]


@dataclass(eq=False)
class NameScope:
    """The names of a module, a function or a class."""

    parent: "NameScope | None"
    entry: Branch  # its body
    name: str = ""  # of the function or class
    is_class: bool = False


class RunContext(NamedTuple):
    """Where in the script a node runs."""

    scope: NameScope
    branch: Branch
    in_loop: bool = False


def live_nodes(tree: ast.Module, decided: Mapping[ast.expr, bool]) -> list[tuple[ast.AST, RunContext]]:
    """Every node that may run, in no set order. `decided` has the outcome of the tests that are known."""
    return _LiveCodeWalk(tree, decided).nodes


class _LiveCodeWalk:
    """Visits the code that may run. A plain top-level function is deferred until its name is used."""

    def __init__(self, tree: ast.Module, decided: Mapping[ast.expr, bool]) -> None:
        self.nodes: list[tuple[ast.AST, RunContext]] = []
        self._decided = decided
        self._uses: dict[str, list[Branch]] = defaultdict(list)  # where each name is mentioned
        self._called_from: dict[str, set[Branch]] = defaultdict(set)
        self._defined: list[tuple[NameScope, Branch]] = []  # each function or class, and where it is defined
        self._deferred: dict[str, list[ast.FunctionDef]] = defaultdict(list)
        root = Branch()
        self._top = RunContext(NameScope(None, root), root)
        self._pending: list[tuple[ast.AST, RunContext]] = [(tree, self._top)]
        self._drain()
        # A module that calls none of its functions is a library, and any of them may be what is run.
        is_library = not any(scope.name in self._uses for scope, _ in self._defined)
        entry_points = list(self._deferred) if is_library else ["main"]
        for name in entry_points:
            self._visit_deferred(name)
        self._drain()
        self._link_definitions()
        root.mark_certain()

    def _drain(self) -> None:
        while self._pending:
            node, context = self._pending.pop()
            match node:
                case ast.FunctionDef(name=name, decorator_list=[]) if context is self._top and name not in self._uses:
                    self._deferred[name].append(node)
                case _:
                    self._visit(node, context)

    def _visit_deferred(self, name: str) -> None:
        for function in self._deferred.pop(name, []):
            self._visit(function, self._top)

    def _visit(self, node: ast.AST, context: RunContext) -> None:
        self.nodes.append((node, context))
        if name := _name_used(node):
            self._uses[name].append(context.branch)
            if isinstance(node, ast.Name):
                self._visit_deferred(name)
        elif isinstance(node, ast.Call):  # a function that is handed over, as to fire.Fire, is called too
            for callee in (node.func, *node.args, *(keyword.value for keyword in node.keywords)):
                if name := _name_used(callee):
                    self._called_from[name].add(context.branch)
        self._pending += self._children(node, context)

    def _children(self, node: ast.AST, context: RunContext) -> Iterator[tuple[ast.AST, RunContext]]:
        if isinstance(node, (*_DEFINITIONS, ast.Lambda)):
            scope = NameScope(context.scope, Branch(), getattr(node, "name", ""), isinstance(node, ast.ClassDef))
            self._defined.append((scope, context.branch))
            context = RunContext(scope, scope.entry)
        elif isinstance(node, _LOOPS):
            context = _inside(context, optional=False)._replace(in_loop=True)
        for field_name, value in ast.iter_fields(node):
            items = value if isinstance(value, list) else [value]
            children = [item for item in items if isinstance(item, ast.AST)]
            if children and (inner := self._context_of(node, field_name, context)):
                for child in children:
                    if not isinstance(child, ast.expr_context):
                        yield child, inner
                    if isinstance(node, ast.BoolOp) or self._may_leave(child):  # what follows may be skipped
                        inner = _inside(inner, optional=True)

    def _context_of(self, node: ast.AST, field_name: str, context: RunContext) -> RunContext | None:
        """Where the children in one field of a node run. None if they never do."""
        if isinstance(node, ast.If | ast.IfExp) and field_name != "test":
            taken = self._outcome(node.test)
            if taken is None:
                return _inside(context, optional=True)
            return context if taken == (field_name == "body") else None
        if isinstance(node, ast.ExceptHandler | ast.match_case):
            return _inside(context, optional=True)
        if isinstance(node, ast.Try) and field_name != "handlers":
            return _inside(context, optional=False)  # it is entered, but what it assigns may not be reached
        return context

    def _outcome(self, test: ast.expr) -> bool | None:
        match test:
            case ast.Constant(value=value):  # notebooks switch cells off with `if False:`
                return bool(value)
            case ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()]):
                return True
        return self._decided.get(test)

    def _may_leave(self, node: ast.AST) -> bool:
        """Whether a node is an `if` that may skip the statements after it."""
        if not isinstance(node, ast.If):
            return False
        sides = {True: [node.body], False: [node.orelse], None: [node.body, node.orelse]}[self._outcome(node.test)]
        return any(side and isinstance(side[-1], ast.Return | ast.Continue | ast.Break) for side in sides)

    def _link_definitions(self) -> None:
        """Connect the body of each function and class to the branches that run it."""
        # Methods of many classes share a name, so the name gets one branch that leads to them all.
        by_name: dict[str, Branch] = defaultdict(Branch)
        for scope, defined_in in self._defined:
            if uses := self._uses.get(scope.name):
                by_name[scope.name].leads_to.append(scope.entry)
                scope.entry.parent = uses[0] if len(uses) == 1 else None
            else:  # a library calls it, as it does a hook
                defined_in.leads_to.append(scope.entry)
                scope.entry.parent = defined_in
        for name, branch in by_name.items():
            for caller in self._called_from[name]:
                caller.leads_to.append(branch)


def _name_used(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else None


def _inside(context: RunContext, *, optional: bool) -> RunContext:
    """The context of a new branch in this one. Unless it is optional, it runs whenever this one does."""
    branch = Branch(context.branch)
    if not optional:
        context.branch.leads_to.append(branch)
    return context._replace(branch=branch)
