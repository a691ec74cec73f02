"""Whether an edit to a file of tests only adds to it."""

import ast
import copy
import doctest
import re
from collections.abc import Iterator

MAX_BYTES = 2 * 2**20

# New names that pytest or unittest would apply to the tests that were there.
_ACTS_UNASKED = re.compile(
    r"pytest\w*|__\w+__|(?i:(?:async)?(?:set_?up|tear_?down)\w*)|load_tests|run|assert\w+|fail\w*"
)
_IMPORT = re.compile(r"import\b[^;]*;?$|(?:const|let|var) [^=]*= require\([^()]*\);?$")
_KEYWORD = re.compile(r"import|from|as|type|const|let|var|require")
_DECLARES_A_TEST = re.compile(r"(?:await )?(?:\w+\.)?(?:test|it|describe|suite)(?:\.each)?\s*[(`]|@\w*Test\b|func Test")
_STEERS = re.compile(r"\.only\b|\bonly: *true|^(?:before|after)(?:Each|All)?\(|^@(?:Before|After)|^(?:jest|vi)\.mock")


def only_adds(path: str, before: bytes, after: bytes) -> bool:
    if max(len(before), len(after)) > MAX_BYTES:
        return False
    if not path.endswith(".py"):
        return _keeps_imports(before, after) and _only_adds_lines(_lines(before), _lines(after))
    try:
        old, new = ast.parse(before), ast.parse(after)
        used = {node.id for node in ast.walk(old) if isinstance(node, ast.Name)}
        used |= {node.arg for node in ast.walk(old) if isinstance(node, ast.arg)}
        return _only_adds_statements(old.body, new.body, used)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def keeps_tests(path: str, before: bytes, after: bytes) -> bool:
    """For a file that holds tests among other things, such as a module with doctests."""
    try:
        return max(len(before), len(after)) <= MAX_BYTES and set(_tests(path, before)) <= set(_tests(path, after))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def _tests(path: str, data: bytes) -> Iterator[str]:
    texts = [] if path.endswith(".py") else [data.decode()]
    for node in ast.walk(ast.parse(data)) if path.endswith(".py") else ():
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.append(node.value)
        elif isinstance(node, ast.Assert) or _is_test_function(node):
            yield ast.dump(node)
    for text in texts:
        yield from (example.source + example.want for example in doctest.DocTestParser().get_examples(text))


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
    return bool(names) and not acts and not any(name in taken or _ACTS_UNASKED.fullmatch(name) for name in names)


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


def _lines(data: bytes) -> list[str]:
    lines = (line.strip() for line in data.decode(errors="replace").splitlines())
    return [line for line in lines if line and not line.startswith("//") and not _IMPORT.match(line)]


def _keeps_imports(before: bytes, after: bytes) -> bool:
    """Whether each name that the old lines use still comes from where it did."""
    used = set(re.findall(r"\w+", "\n".join(_lines(before))))
    return used.isdisjoint(name for name, _ in _imports(before) - _imports(after))


def _imports(data: bytes) -> set[tuple[str, str]]:
    found = set()
    for line in filter(_IMPORT.match, map(str.strip, data.decode(errors="replace").splitlines())):
        # JavaScript quotes the source, and Java puts it before the name.
        names, _, source = line.replace("'", '"').partition('"')
        source, _, names = (source.partition('"')[0], "", names) if source else line.rpartition(".")
        found |= {(name, source) for name in re.findall(r"\w+", names) if not _KEYWORD.fullmatch(name)}
    return found


def _only_adds_lines(old: list[str], new: list[str]) -> bool:
    """With no parser: every old line is there in its order, and each run of new lines declares a test."""
    runs: list[list[str]] = [[]]
    old.reverse()
    for line in new:
        if old and old[-1] == line:
            old.pop()
            runs.append([])
        else:
            runs[-1].append(line)
    return not old and all(
        any(map(_DECLARES_A_TEST.match, run)) and not any(map(_STEERS.search, run)) for run in runs if run
    )
