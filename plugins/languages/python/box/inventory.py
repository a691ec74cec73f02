"""What the tests' source says, read before any of it runs."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from textwrap import dedent
from typing import Any

from passgate.plugins.languages.python.box.errors import unverified

# Tests that import only these do nothing that would reach a candidate in their own process.
_INERT = """__future__ bisect cmath collections copy datetime decimal fractions functools heapq itertools json
math numpy operator pytest re statistics string typing unittest"""
INERT_MODULES = frozenset(_INERT.split())
PATCHING = frozenset({"patch", "monkeypatch", "MonkeyPatch", "mocker", "setattr"})
_SAME_PROCESS_NAMES = """assertIs assertIsNot assertLogs assertNoLogs assertWarns assertWarnsRegex caplog capfd
deprecated_call dir get_type_hints getattr getcontext globals hasattr id localcontext mock nan recwarn seed
seterr tmp_path tmpdir vars warns"""
SAME_PROCESS_NAMES = frozenset(_SAME_PROCESS_NAMES.split())
# With these, text or a file of the candidate's making could run as the tests' own code.
RUNS_CODE = frozenset({"eval", "exec", "exec_module", "load_module", "run_path", "run_module", "testmod"})
LOADS_CODE = frozenset({"pickle", "marshal", "shelve", "doctest"})
IGNORED_NODES = frozenset({ast.Module, ast.Assert, ast.Eq, ast.Load, ast.BinOp, ast.UnaryOp, ast.USub})


@dataclass
class Case:
    id: str
    kind: str
    code: str
    expected: str | None
    tree: ast.Module

    @property
    def file(self) -> str:
        return f"<{self.id}>"


def parse(fields: Mapping[str, Any]) -> Case:
    code = fields["code"]
    code = dedent(code) if code[:1] in " \t" else code
    try:
        return Case(fields["id"], fields["kind"], code, fields["expected"], ast.parse(code))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise unverified("broken_test", f"the tests do not compile: {fields['id']}: {error}") from None


def walk(root: ast.AST) -> Iterator[ast.AST]:
    """Like ast.walk without the constants, and quick on the huge literals of generated tests."""
    stack = [root]
    while stack:
        node = stack.pop()
        if type(node) is ast.List or type(node) is ast.Tuple:
            stack += [item for item in node.elts if type(item) is not ast.Constant]
        elif type(node) is not ast.Constant:
            yield node
            if type(node) is not ast.Name:
                for field in node._fields:  # ast.iter_child_nodes takes twice as long
                    value = getattr(node, field, None)
                    if type(value) is list:
                        stack += [item for item in value if isinstance(item, ast.AST)]
                    elif isinstance(value, ast.AST):
                        stack.append(value)


def names_in(root: ast.AST) -> set[str]:
    return {node.id for node in walk(root) if isinstance(node, ast.Name)}


class Inventory:
    def __init__(self, cases: Sequence[Mapping[str, Any]]) -> None:
        self.cases = [parse(case) for case in cases]
        self.used: set[str] = set()
        self.bound: set[str] = set()
        """Names that the tests define, other than by importing."""
        self.imported: set[str] = set()
        self.imports: list[tuple[str, tuple[str, ...]]] = []
        """Each module, with the names taken from it."""
        self.calls: defaultdict[str, list[ast.Call]] = defaultdict(list)
        self.attributes: defaultdict[str, set[str]] = defaultdict(set)
        """The attributes that are read from each bare name."""
        self.words: set[str] = set()
        """Every attribute, parameter and imported name."""
        self.compares_identity = self.assigns_attributes = False
        for case in self.cases:
            for node in walk(case.tree):
                if type(node) not in IGNORED_NODES:
                    self._note(node)
        self.free = self.used - self.bound - self.imported
        self.words |= self.used
        self.modules = {module.partition(".")[0] for module, _ in self.imports}

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Name(name, context):
                (self.used if isinstance(context, ast.Load) else self.bound).add(name)
            case ast.Call(ast.Name(name)):
                self.calls[name].append(node)
            case ast.Attribute(base, name, context):
                self.words.add(name)
                if isinstance(base, ast.Name):
                    self.attributes[base.id].add(name)
                    self.assigns_attributes |= isinstance(context, ast.Store) and base.id != "self"
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name) | ast.arg(name):
                self.bound.add(name)
                self.words.add(name)
            case ast.ExceptHandler(name=str(name)):
                self.bound.add(name)
            case ast.Compare(ops=[ast.Is() | ast.IsNot()], comparators=[other]):
                self.compares_identity |= not isinstance(other, ast.Constant)
            case ast.Import() | ast.ImportFrom():
                self._note_import(node)

    def _note_import(self, node: ast.Import | ast.ImportFrom) -> None:
        self.imported |= {alias.asname or alias.name.partition(".")[0] for alias in node.names}
        if isinstance(node, ast.Import):
            self.imports += [(alias.name, ()) for alias in node.names]
            return
        if node.level:  # the tests are in no package
            node.level, node.module = 0, node.module or "solution"
        self.imports.append((node.module or "", tuple(alias.name for alias in node.names)))
        self.words |= {alias.name for alias in node.names}

    @property
    def patches(self) -> bool:
        return bool(self.words & PATCHING) or self.assigns_attributes

    @property
    def runs_code(self) -> str | None:
        functions = (self.words & RUNS_CODE) - self.bound - ({"eval", "exec"} - self.free)
        return min(functions | ((self.modules | self.free) & LOADS_CODE), default=None)

    def needs_same_process(self, standard: frozenset[str]) -> bool:
        """Whether the tests may rely on sharing a process with the candidate."""
        modules = (self.modules | (self.free & self.attributes.keys())) & standard
        internals = {word for word in self.words if word.startswith("__")} - {"__name__", "__init__"}
        signs = self.words & SAME_PROCESS_NAMES or modules - INERT_MODULES or internals
        return self.patches or self.compares_identity or bool(signs)

    def data_classes(self, code: str) -> list[str]:
        """The source of the tests' classes that this code names and does not define, after their imports."""
        statements = [statement for case in self.cases for statement in case.tree.body]
        classes = [
            statement
            for statement in statements
            if isinstance(statement, ast.ClassDef)
            and statement.name in code
            and f"class {statement.name}" not in code
            and _holds_data(statement)
        ]
        imports = [statement for statement in statements if isinstance(statement, ast.Import | ast.ImportFrom)]
        return [ast.unparse(statement) for statement in (*imports, *classes)] if classes else []


def _holds_data(definition: ast.ClassDef) -> bool:
    methods = {member.name for member in definition.body if isinstance(member, ast.FunctionDef)}
    if any(name.startswith("test") for name in methods):
        return False
    return "__init__" in methods or bool(definition.decorator_list or definition.bases)
