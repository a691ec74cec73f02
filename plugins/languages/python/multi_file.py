"""Replies that give several named files, which are kept apart so that their imports mean what they say."""

import ast
import keyword
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from passgate.checks import Block, Candidate, Unverifiable
from passgate.plugins.languages.python.lenient_parse import TAGS, may_be_python, parse_leniently
from passgate.plugins.languages.python.syntax import Statement, bound_by, try_parse_statements, used_by

MAIN = "solution.py"
MAX_FILES = 200

Files = Mapping[str, str]

_NEXT_FILE = re.compile(r"^#[ #=-]*+(?:file(?:name)?: *+)?([\w./-]{1,200}\.py)[ #=-]*+$", re.M | re.I)
# The model's own tests, and what sets up their runner.
_FOR_TESTING = re.compile(
    r"(?:.*/)?(?:tests?/.*|tests?(?:_[^/]*)?\.py|[^/]*_tests?\.py|conftest\.py|(?:site|user)customize\.py"
    r"|\.?pytest\.(?:ini|toml)|pyproject\.toml|setup\.(?:cfg|py)|tox\.ini|[^/]*\.pth)"
)


def without_tests(blocks: Sequence[Block]) -> list[Block]:
    """The blocks, less the model's own test files, unless those are all the code that there is."""
    split = [each for block in blocks for each in _split(block)]
    kept = [block for block in split if not (block.path and _FOR_TESTING.fullmatch(block.path))]
    has_code = any(block.fenced and may_be_python(block) and "def " in block.text for block in kept)
    return kept if len(kept) < len(split) and has_code else list(blocks)


def named_files(blocks: Sequence[Block]) -> dict[str, str]:
    """The last whole version of each file. A block with no name that imports one of them is the main file."""
    split = [each for block in blocks for each in _split(block) if each.fenced]
    versions: dict[str, list[str]] = defaultdict(list)
    for block in split:
        if block.path and not _FOR_TESTING.fullmatch(block.path) and _holds_the_file(block):
            versions[str(PurePosixPath(block.path))].append(block.text)
    if len(versions) > MAX_FILES:
        raise Unverifiable(f"the reply has more than {MAX_FILES} files", code="too_large")
    files = {path: _latest(texts) for path, texts in versions.items()}
    stems = _stems(files)
    main = {}
    for block in (block for block in split if files and not block.path and block.tag in TAGS):
        found = parse_leniently(block.text)
        is_code = any(s.defines and not s.is_test_definition for s in found) or "input" in used_by(found)
        if is_code and (stems & _imported(found) or any(_mentions(block.text, path) for path in files)):
            main = {MAIN: block.text + "\n"}
    return files if MAIN in files else files | main


def is_project(files: Files, checks: Sequence[Statement]) -> bool:
    """Whether the files refer to each other, or the tests to them, so that they cannot become one module."""
    sources = {path: text for path, text in files.items() if path.endswith(".py")}
    if any(_mentions(text, path) for path in files for text in sources.values()):
        return True
    return len(sources) > 1 and bool((_stems(files) | {"."}) & _imported([*checks, *statements_in(files)]))


def module_names(files: Files) -> list[str]:
    return [name for name in sorted(_stems(files)) if name.isidentifier() and not keyword.iskeyword(name)]


def statements_in(files: Files) -> list[Statement]:
    return [statement for path, text in files.items() if path.endswith(".py") for statement in parse_leniently(text)]


def as_library(files: Files, checks: Sequence[Statement], wanted: set[str]) -> Candidate:
    """For tests that import the code. Its main file is the one that defines most of what they want."""
    files = {path: _without_asserts(text) if path.endswith(".py") else text for path, text in files.items()}
    files = _strip_root_folder(files, checks)
    defined = {path: {s.defines for s in parse_leniently(text)} for path, text in files.items() if path.endswith(".py")}
    main = MAIN if MAIN in files else max(defined, key=lambda path: len(defined[path] & wanted))
    code = _reexport_code(main, files[main]) if "." in _imported(parse_leniently(files[main])) else files[main]
    return Candidate(code=code, files={path: text for path, text in files.items() if path != MAIN})


def as_program(files: Files) -> Candidate:
    """For a run as `__main__`. Its main file is the last that no other imports."""
    files = _strip_root_folder(files, [])
    imported = _imported(statements_in(files))
    sources = [path for path in files if path.endswith(".py")]
    tops = [path for path in sources if PurePosixPath(path).stem not in {*imported, "__init__"}] or sources
    main = next((path for path in tops if PurePosixPath(path).stem in ("main", "__main__")), tops[-1])
    return Candidate(code=files[main], files={path: text for path, text in files.items() if path != MAIN})


def main_path(candidate: Candidate) -> str | None:
    """Where the candidate's code stands among its files, if it does."""
    return next((path for path, text in candidate.files.items() if text == candidate.code and path[-3:] == ".py"), None)


def importable_code(candidate: Candidate) -> str:
    """Code that gives the main file's names without running that file a second time."""
    path = main_path(candidate)
    return _reexport_code(path, candidate.code) if path else candidate.code


def reject_partial_package(files: Files) -> None:
    """A reply to a prompt may add to a package of which only the user has the rest."""
    stems = _stems(files)
    for node in (node for statement in statements_in(files) for node in statement.nodes):
        if isinstance(node, ast.ImportFrom) and node.module:
            parts = node.module.split(".")
            if (node.level or parts[0] in stems) and parts[-1] not in stems:
                raise Unverifiable("the code imports from the rest of its project", code="partial_code")


def _reexport_code(path: str, text: str) -> str:
    module = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    names = sorted(bound_by(parse_leniently(text)) - {"*"})
    return (
        f"_module = __import__('importlib').import_module({module!r})\n"
        f"globals().update({{name: getattr(_module, name) for name in {names!r} if hasattr(_module, name)}})\n"
    )


def _split(block: Block) -> Iterator[Block]:
    """One fence may hold several files, each under a comment that names it."""
    before, *rest = _NEXT_FILE.split(block.text) if block.fenced and may_be_python(block) else [""]
    if len(rest) < (2 if before.strip() else 4):
        yield block
        return
    if before.strip():
        yield replace(block, text=before)
    for path, text in zip(rest[::2], rest[1::2], strict=True):
        yield replace(block, text=text.strip("\n"), path=path)


def _holds_the_file(block: Block) -> bool:
    """A command or some output may stand under a Python file's name too."""
    if not (block.path or "").endswith(".py") or block.tag in TAGS:
        return True
    return may_be_python(block) and try_parse_statements(block.text) is not None


def _latest(versions: Sequence[str]) -> str:
    """A later block under the same name may be the whole file again, a part of it, a quotation or a use of it."""
    kept: list[str] = []
    defined: set[str] = set()
    lines: set[str] = set()
    for text in versions:
        names = {s.defines for s in parse_leniently(text) if s.defines}
        if names >= defined:
            kept, defined, lines = [text], names, set(text.split("\n"))
        elif names and not lines.issuperset(text.split("\n")):
            kept.append(text)
            defined |= names
            lines.update(text.split("\n"))
    return "\n\n".join(kept) + "\n"


def _mentions(code: str, path: str) -> bool:
    name = PurePosixPath(path).name
    return not path.endswith(".py") and (f'{name}"' in code or f"{name}'" in code)


def _stems(files: Files) -> set[str]:
    return {part for path in files if path.endswith(".py") for part in path.removesuffix(".py").split("/")}


def _imported(found: Sequence[Statement]) -> set[str]:
    """Every word of every import, and "." if one is relative."""
    words = set()
    for node in (node for statement in found for node in statement.nodes):
        if isinstance(node, ast.Import):
            words |= {part for alias in node.names for part in alias.name.split(".")}
        elif isinstance(node, ast.ImportFrom):
            words |= {*(node.module or "").split("."), *(alias.name for alias in node.names), "." * bool(node.level)}
    return words - {""}


def _strip_root_folder(files: Files, checks: Sequence[Statement]) -> dict[str, str]:
    """Without the folders, such as `src`, that hold all the code and that no import names."""
    folders = {str(parent) for path in files for parent in PurePosixPath(path).parents}
    for path in files:
        if path.startswith("/") or ".." in path.split("/"):
            raise Unverifiable(f"the reply names a file outside the project: {path}", code="unsupported_edit")
        if path in folders:
            raise Unverifiable(f"the reply names {path} as both a file and a folder", code="unsupported_edit")
    nodes = [node for statement in [*checks, *statements_in(files)] for node in statement.nodes]
    modules = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    packages = {module.partition(".")[0] for module in modules}
    relative = any(isinstance(node, ast.ImportFrom) and node.level for node in nodes)
    while True:
        sources = [path for path in files if path.endswith(".py")]
        top = sources[0].partition("/")[0]
        is_package = relative and any(path.count("/") == 1 for path in sources)
        if top in packages or is_package or not all(path.startswith(f"{top}/") for path in sources):
            return dict(files)
        data = {path: text for path, text in files.items() if path not in sources}  # found under either path
        files = data | {path.removeprefix(f"{top}/"): text for path, text in files.items()}


def _without_asserts(text: str) -> str:
    found = try_parse_statements(text) or []
    if not any(isinstance(statement.node, ast.Assert) for statement in found):
        return text
    return "".join(f"{s.above}{s.text}\n" for s in found if not isinstance(s.node, ast.Assert))
