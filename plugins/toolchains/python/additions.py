"""Whether an edit to a file of tests only adds to it."""

import ast
import copy
import doctest
import re
from collections.abc import Iterator

# New names that pytest or unittest would apply to the tests that were there.
_IMPLICITLY_APPLIED = re.compile(
    r"pytest\w*|__\w+__|(?i:(?:async)?(?:set_?up|tear_?down)\w*)|load_tests|run|assert\w+|fail\w*"
)


def only_adds(before: bytes, after: bytes) -> bool:
    try:
        old, new = ast.parse(before), ast.parse(after)
        used = {node.id for node in ast.walk(old) if isinstance(node, ast.Name)}
        used |= {node.arg for node in ast.walk(old) if isinstance(node, ast.arg)}
        return _only_adds_statements(old.body, new.body, used)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def keeps_tests(before: bytes, after: bytes) -> bool:
    """For a file that holds tests among other things, such as a module with doctests."""
    try:
        return set(_tests(before)) <= set(_tests(after))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def _tests(data: bytes) -> Iterator[str]:
    for node in ast.walk(ast.parse(data)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from (example.source + example.want for example in doctest.DocTestParser().get_examples(node.value))
        elif isinstance(node, ast.Assert) or _is_test_function(node):
            yield ast.dump(node)


def _is_test_function(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")


def _only_adds_statements(before: list[ast.stmt], after: list[ast.stmt], used: set[str]) -> bool:
    """Every old statement is there in its order, and the new ones only give meanings to new names."""
    old_imports, old = _split(before)
    new_imports, new = _split(after)
    taken = used | {name for statement in old for name in _bound(statement)} | {name for name, _ in old_imports}
    if any(name in used for name, _ in old_imports - new_imports):
        return False
    if any(name in taken or name == "*" for name, _ in new_imports - old_imports):
        return False
    old.reverse()
    for statement in new:
        if old and _bound(old[-1]) == _bound(statement) and _keeps(old[-1], statement, used):
            old.pop()
        elif not _is_harmless(statement, taken):
            return False
    return not old


def _split(body: list[ast.stmt]) -> tuple[set[tuple[str, str]], list[ast.stmt]]:
    """Each imported name with its source, and the other statements that do anything."""
    imports, others = set(), []
    for node in body:
        if isinstance(node, ast.ImportFrom):
            imports |= {(a.asname or a.name, f"{node.level} {node.module} {a.name}") for a in node.names}
        elif isinstance(node, ast.Import):
            imports |= {(a.asname or a.name, a.name) for a in node.names}
        elif not (isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))):
            others.append(node)
    return imports, others


def _bound(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    names = [target.id for target in targets if isinstance(target, ast.Name)]
    return names if len(names) == len(targets) else []


def _is_harmless(node: ast.stmt, taken: set[str]) -> bool:
    if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
        return not node.orelse
    names = _bound(node)
    acts = any("autouse" in ast.dump(decorator) for decorator in getattr(node, "decorator_list", ()))
    return bool(names) and not acts and not any(name in taken or _IMPLICITLY_APPLIED.fullmatch(name) for name in names)


def _keeps(old: ast.stmt, new: ast.stmt, used: set[str]) -> bool:
    if isinstance(old, ast.ClassDef) and isinstance(new, ast.ClassDef):
        heads = [[ast.dump(part) for part in (*c.bases, *c.keywords, *c.decorator_list)] for c in (old, new)]
        attributes = {node.attr for node in ast.walk(old) if isinstance(node, ast.Attribute)}
        return heads[0] == heads[1] and _only_adds_statements(old.body, new.body, used | attributes)
    if ast.dump(old) == ast.dump(new):
        return True
    new = copy.deepcopy(new)
    for old_rows, new_rows in zip(_parameter_rows(old), _parameter_rows(new), strict=False):
        if set(map(ast.dump, old_rows.elts)) <= set(map(ast.dump, new_rows.elts)):
            new_rows.elts = old_rows.elts
    return ast.dump(old) == ast.dump(new)


def _parameter_rows(node: ast.stmt) -> Iterator[ast.List | ast.Tuple]:
    for decorator in getattr(node, "decorator_list", ()):
        match decorator:
            case ast.Call(func=ast.Attribute(attr="parametrize"), args=[_, ast.List() | ast.Tuple() as rows, *_]):
                yield rows
