"""The tests mirror the source, and every built-in reason has a code."""

import ast

from tests.support.paths import ROOT, SOURCE_FOLDERS, source_modules

TESTS = ROOT / "tests"


def test_each_folder_of_tests_is_named_for_a_folder_of_source():
    folders = {path.parent.relative_to(TESTS) for path in TESTS.rglob("test_*.py")}
    assert [each for each in folders if each.parts[:1] != ("e2e",) and not (ROOT / each).is_dir()] == []


def test_each_folder_of_source_has_tests():
    assert [folder for folder in SOURCE_FOLDERS.values() if not any((TESTS / folder).rglob("test_*.py"))] == []


def lacks_a_code(call):
    keywords = {keyword.arg: getattr(keyword.value, "value", None) for keyword in call.keywords}
    match getattr(call.func, "id", None):
        case "Unverifiable":
            return keywords.get("code", "other") == "other"
        case "Check":
            return keywords.get("verdict") == "unverified" and "reason_code" not in keywords
    return False


def test_every_unverified_verdict_of_our_own_has_a_code():
    assert [
        f"{name}:{node.lineno}"
        for name, path in source_modules().items()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and lacks_a_code(node)
    ] == []
