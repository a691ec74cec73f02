"""Importing the candidate. This runs only in processes that the judge does not trust."""

import ast
import builtins
import importlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from passgate.plugins.languages.python.box.errors import CANDIDATE_FILE, CANDIDATE_MODULE, truncate

OWN_CHECKS = re.compile(r"^(assert|print)\b", re.MULTILINE)
REACHES_FRAMEWORKS = re.compile(r"unittest|pytest|builtins|sys\.modules")
FRAMEWORKS = ("builtins", "math", "pytest", "unittest", "unittest.case", "_pytest.python", "_pytest.runner")
REPLACEABLE_BUILTINS = frozenset({"print", "input", "open", "_"})


def compile_candidate(code: str) -> CodeType:
    """Compile the module so that the model's own top-level asserts and prints decide nothing."""
    if not OWN_CHECKS.search(code):
        return compile(code, CANDIDATE_FILE, "exec", dont_inherit=True)
    tree = ast.parse(code, CANDIDATE_FILE)
    for index, statement in enumerate(tree.body):
        match statement:
            case ast.Assert():
                tree.body[index] = ast.copy_location(ast.Pass(), statement)
            case ast.Expr(ast.Call(ast.Name("print"))):
                ignore = ast.ExceptHandler(ast.Name("Exception", ast.Load()), None, [ast.Pass()])
                tree.body[index] = ast.copy_location(ast.Try([statement], [ignore], [], []), statement)
    return compile(ast.fix_missing_locations(tree), CANDIDATE_FILE, "exec", dont_inherit=True)


def compiler_message(error: Exception) -> str:
    if not isinstance(error, SyntaxError):
        return f"{type(error).__name__}: {error}"
    line = truncate((error.text or "").strip(), 200)
    place = f'File "{error.filename or CANDIDATE_FILE}", line {error.lineno}\n' if error.lineno else ""
    return place + (f"    {line}\n" if line else "") + f"{type(error).__name__}: {error.msg}"


def framework_parts() -> Iterator[tuple[str, Any]]:
    for name in FRAMEWORKS:
        yield name, sys.modules.get(name)
    for name, kind in (("unittest", "TestCase"), ("unittest", "TestResult"), ("pytest", "Function")):
        yield f"{name}.{kind}", getattr(sys.modules.get(name), kind, None)


class Frameworks:
    """The test frameworks as they are now. The judge has its own, so this only puts a name to an attempt."""

    def __init__(self) -> None:
        self.parts = {name: (part, dict(vars(part))) for name, part in framework_parts() if part}

    def patched(self) -> str | None:
        now = dict(framework_parts())
        for name, (part, members) in self.parts.items():
            if now[name] is not part:
                return f"the code replaced {name}"
            current = vars(part)
            for member, value in members.items():
                if current.get(member) is not value and member not in REPLACEABLE_BUILTINS:
                    return f"the code replaced {name}.{member}"
        return None


def define_test_classes(statements: list[str]) -> dict[str, Any]:
    """Classes that only the tests define, such as a ListNode, for a candidate that takes them as given."""
    namespace: dict[str, Any] = {"__name__": CANDIDATE_MODULE}
    for statement in statements:
        with suppress(Exception):
            exec(statement, namespace)
    return {
        name: value
        for name, value in namespace.items()
        if isinstance(value, type) and value.__module__ == CANDIDATE_MODULE
    }


class Loader:
    def __init__(self) -> None:
        self.sources: dict[str, str] = {}

    def load(self, code: str, files: dict[str, str], classes: list[str]) -> tuple[Any, ...]:
        """Returns a failure and its reason, or the module, its names, and which of those are modules."""
        folder = Path.cwd()
        self.sources = {CANDIDATE_FILE: code} | {str(folder / path): text for path, text in files.items()}
        try:
            compiled = compile_candidate(code)
            for path, text in files.items():
                if path.endswith(".py"):
                    compile(text, path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return "compile", compiler_message(error)
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        if files:
            sys.path.insert(0, str(folder))
            importlib.invalidate_caches()

        frameworks = Frameworks() if any(map(REACHES_FRAMEWORKS.search, self.sources.values())) else None
        module = sys.modules[CANDIDATE_MODULE] = ModuleType(CANDIDATE_MODULE)
        module.__file__ = os.fspath(folder / CANDIDATE_FILE)
        sys.argv = [CANDIDATE_FILE]
        vars(builtins).update(define_test_classes(classes))
        exec(compiled, vars(module))
        if frameworks and (patched := frameworks.patched()):
            return "tampered", patched
        names = tuple(vars(module))
        modules = [(name, value.__name__) for name, value in vars(module).items() if type(value) is ModuleType]
        return module, names, tuple(modules)
