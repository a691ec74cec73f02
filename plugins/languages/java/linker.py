"""Writes the tests as source files that can see the code: its package, its classes and its methods."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from passgate.checks import Candidate, VisibleTests
from passgate.plugins.languages.java.required_symbols import ASSERTION, RequiredSymbols, is_junit
from passgate.plugins.languages.java.source_files import imports_for
from passgate.plugins.languages.java.syntax import Item, parse

STEPS_CLASS = "PassgateSteps"
BRIDGE_CLASS = "PassgateCalls"
FALLBACK_PACKAGE = "solution"
"""Nothing can be imported from the unnamed package."""

_COMMON_PACKAGES = (
    "io math nio.file time util util.concurrent util.concurrent.atomic util.function util.regex util.stream"
)
_JUNIT_IMPORTS = (
    "org.junit.jupiter.api.*",
    "org.junit.jupiter.params.*",
    "org.junit.jupiter.params.provider.*",
    "static org.junit.jupiter.api.Assertions.*",
)


@dataclass
class LinkedSources:
    tests: dict[str, str] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)
    runs: list[tuple[str, str]] = field(default_factory=list)
    """The kind and the full name of each class to run."""
    inputs: dict[str, str | None] = field(default_factory=dict)
    """The tests that are known before JUnit looks, each with its statement if it has one."""


@dataclass
class _File:
    items: list[Item]
    package: str

    @property
    def types(self) -> list[Item]:
        return [item for item in self.items if item.kind == "type"]


def link(candidate: Candidate, tests: VisibleTests) -> LinkedSources:
    required = RequiredSymbols.of(tests)
    texts = [candidate.code, *(text for path, text in candidate.files.items() if path.endswith(".java"))]
    files = [_File(items, next((i.name for i in items if i.kind == "package"), "")) for items in map(parse, texts)]
    linker = _Linker(files, required)
    imports = [*_test_imports(required, tests.context), *linker.imports()]
    linked = LinkedSources()
    for file in files:
        name = file.types[0].name if file.types else "Solution"
        text = "".join(item.text for item in file.items if item.kind != "package").lstrip("\n")
        _add_file(linked, linked.code, name, _package_line(file.package) + text)
    for text in linker.bridges:
        _add_file(linked, linked.code, BRIDGE_CLASS, text)
    _write_tests(linked, tests, linker.tests_package, _package_line(linker.tests_package) + " ".join(imports) + "\n")
    return linked


def _package_line(name: str) -> str:
    return f"package {name}; " if name else ""


def _add_file(linked: LinkedSources, files: dict[str, str], name: str, text: str) -> None:
    """A trace gives only a file's name, so no two may share one."""
    taken = f"{name}.java" in linked.code or f"{name}.java" in linked.tests
    files[f"{name}{len(linked.code) + len(linked.tests) if taken else ''}.java"] = text


def _test_imports(required: RequiredSymbols, context: str) -> list[str]:
    """The tests' own, the prompt's, and the usual ones. Never the reply's, which could redirect a name."""
    from_prompt = [item for item in parse(context) if item.kind == "import" and item.name.startswith("java.")]
    own = [*required.imports, *from_prompt]
    lines = [f"import {'static ' * ('static' in i.modifiers)}{i.name};" for i in required.imports if i.name[-1:] == "*"]
    lines += imports_for(required.items, own)
    if all(item.name.startswith(("java.util.", "java.lang.", "org.junit.")) for item in own if item.name[-1:] == "*"):
        lines += [f"import java.{package}.*;" for package in _COMMON_PACKAGES.split()]
    junit = [item for item in own if item.name.startswith(("org.junit.", "junit."))]
    if any(map(is_junit, required.items)) or any(map(ASSERTION.fullmatch, required.identifiers)):
        is_jupiter = all(item.name.startswith("org.junit.jupiter.") for item in junit)
        lines += [f"import {name};" for name in _JUNIT_IMPORTS if is_jupiter]
    return list(dict.fromkeys(lines))


class _Linker:
    """Gives each file its package, and finds the imports by which the tests reach what they name."""

    def __init__(self, files: Sequence[_File], required: RequiredSymbols) -> None:
        self._files, self._required = files, required
        self._imported = {item.name.rpartition(".")[2] for item in required.imports}
        self._unresolved = (required.unqualified - required.own_types) - {
            type.name for file in files for type in file.types
        }
        self._providers = required.providers(type for file in files for type in file.types)
        self.bridges: list[str] = []
        uses_bare_names = any(self._members_used_bare(type) for file in files for type in file.types)
        expected = [self._expected_package(file) for file in files]
        adopted = next(filter(None, [*(file.package for file in files), *expected]), FALLBACK_PACKAGE * uses_bare_names)
        self.tests_package = required.package or adopted
        for file, package in zip(files, expected, strict=True):
            file.package = file.package or package or self.tests_package

    def _expected_package(self, file: _File) -> str:
        """The package from which the tests import one of a file's classes, or a member of one."""
        names = {type.name for type in file.types}
        for item in self._required.imports:
            parts = item.name.split(".")
            if parts[0] not in ("java", "javax") and (indexes := [i for i, part in enumerate(parts) if part in names]):
                return ".".join(parts[: indexes[0]])
        return ""

    def _contained_the_tests(self, type: Item) -> bool:
        """The user's main stood in this class, where nothing was private to it."""
        return f"{type.name}Checks" in self._required.own_types

    def _members_used_bare(self, type: Item) -> list[Item]:
        """The members that the tests name with no class before them."""
        is_shared = self._contained_the_tests(type)
        return [
            member
            for member in type.members
            if (member.kind == "method" and self._providers.get(member.name) == type.name)
            or (member.kind == "type" and member.name in self._unresolved)
            or (member.kind == "statement" and is_shared and _is_static(member) and member.name in self._unresolved)
        ]

    def imports(self) -> list[str]:
        lines = []
        for file in self._files:
            for index, type in enumerate(file.items):
                if type.kind != "type":
                    continue
                full_name = f"{file.package}.{type.name}"
                if (
                    file.package != self.tests_package
                    and type.name in self._required.identifiers
                    and type.name not in self._imported
                ):
                    lines.append(f"import {full_name};")
                members = self._members_used_bare(type)
                lines += [f"import static {full_name}.{member.name};" for member in members if _is_static(member)]
                if instance := [member for member in members if member.kind == "method" and not _is_static(member)]:
                    lines += self._bridge(file, type, instance)
                if type.is_closed and (members or self._contained_the_tests(type)):
                    file.items[index] = type.with_members(member.without_private() for member in type.members)
        return list(dict.fromkeys(lines))

    def _bridge(self, file: _File, type: Item, methods: Iterable[Item]) -> list[str]:
        """Static methods that stand for instance methods, for tests that call those bare."""
        name = f"{BRIDGE_CLASS}{len(self.bridges) or ''}"
        lines = [item.text.strip() for item in file.items if item.kind == "import"]
        lines += [f"import {file.package}.{type.name}.*;", f"public class {name} {{"]
        imports = []
        for method in (method for method in methods if method.has_body):
            result = "" if method.is_void else "return "
            call = f"new {type.name}().{method.name}({', '.join(method.parameters)})"
            lines.append(f"    public static {method.bare_header} {result}{call}; }}")
            imports.append(f"import static {file.package}.{name}.{method.name};")
        self.bridges.append(_package_line(file.package) + "\n".join([*lines, "}"]))
        return imports


def _is_static(member: Item) -> bool:
    return "static" in member.modifiers or (member.kind == "type" and member.node.type != "class_declaration")


def _write_tests(linked: LinkedSources, tests: VisibleTests, package: str, header: str) -> None:
    prefix = f"{package}." if package else ""
    statements, helpers = [], []
    for case in tests.cases:
        for item in parse(case.code):
            if item.kind == "type":
                _add_file(linked, linked.tests, item.name, header + item.text)
                linked.runs += [(case.kind, prefix + item.name)] * (case.kind != "setup")
                linked.inputs |= {f"{item.name}.main": None} if case.kind == "main" else {}
            elif item.kind == "method" or "static" in item.modifiers:
                helpers.append(item.as_static().text)
            elif case.kind == "assert":
                linked.inputs[case.id] = case.code
                statements.append(
                    f"steps$.start({json.dumps(case.id)}); try {{\n{item.text}\n"
                    "steps$.end(null); } catch (java.lang.Throwable thrown$) { steps$.end(thrown$); }"
                )
            elif item.kind == "statement":
                statements.append(item.text)
    if any(case.kind == "assert" for case in tests.cases):
        opening = "static void run(passgate.Steps steps$) throws java.lang.Throwable {"
        lines = [f"{header}class {STEPS_CLASS} {{", *helpers, opening, *statements, "}}"]
        _add_file(linked, linked.tests, STEPS_CLASS, "\n".join(lines))
        linked.runs.append(("steps", prefix + STEPS_CLASS))
