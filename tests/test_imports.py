"""import-linter holds the layers. This holds the modules inside each."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

from tests.support.paths import source_modules


def imported_by(path: Path, modules):
    """Imports inside functions and under TYPE_CHECKING count too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield full if (full := f"{node.module}.{alias.name}") in modules else node.module


def test_there_is_no_import_cycle():
    modules = source_modules()
    graph = {name: set(imported_by(path, modules)) & modules.keys() - {name} for name, path in modules.items()}
    assert "passgate.engine.loop" in graph["passgate.engine.gate"]
    TopologicalSorter(graph).prepare()  # its CycleError names the modules
