"""Which of a task's changes touch the tests that were there, or the way that they are run."""

import configparser
import json
import re
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import accumulate
from xml.etree import ElementTree

from passgate.checks import Unverifiable
from passgate.workspace import additions
from passgate.workspace.snapshots import Snapshot
from passgate.workspace.toolchains import maven, table

_TEST_FOLDERS = frozenset({"test", "tests", "__tests__", "__snapshots__", "__mocks__", "testdata"})
_TEST_NAME = re.compile(
    r"test_.*\.py|tests?\.(?:py|[cm]?js)|.*[._-](?:test|spec)\.(?:py|go|rb|[cm]?[jt]sx?)|test-.*\.[cm]?js"
    r"|.*Spec\.[cm]?js|.*Tests?\.(?:java|kt)"
)
_CODE = re.compile(r"\.(?:py|go|rb|java|kt|[cm]?[jt]sx?)$")
_STEERS_THE_RUNNER = re.compile(
    r"conftest\.py|\.?pytest\.(?:ini|toml)|(?:site|user)customize\.py|\.passgate\.yaml|\.npmrc|\.mocharc\..*"
    r"|(?:jest|vitest)\.(?:config|setup|workspace)\..*|setupTests\..*|junit-platform\.properties|(?:maven|jvm)\.config"
)
_SHADOWS_THE_RUNNER = re.compile(
    r"(?:src/)?(?:_?pytest|pluggy|unittest|passgate_witness)(?:\.py$|/)|[^/]*\.dist-info/|__mocks__/"
)
_ASSERTION = re.compile(rb"\b(?:assert|expect|raises)")
_SUREFIRE_PROPERTY = re.compile(r"skip.*|test|groups|excludedGroups|argLine|(?:maven\.test|surefire)\..*")


@dataclass(frozen=True)
class Touched:
    doubts: list[str]
    """What rules out a pass, in words."""
    paths: frozenset[str]
    """What to put back, to have the tests as they were."""
    has_fewer_assertions: bool


def is_test(path: str) -> bool:
    *folders, name = path.split("/")
    return bool(_TEST_NAME.fullmatch(name)) or (not _TEST_FOLDERS.isdisjoint(folders) and not name.startswith("README"))


def is_test_code(path: str) -> bool:
    return is_test(path) and bool(_CODE.search(path))


def holders(id: str) -> Iterator[str]:
    """The folders, file and class that a test is named after, and itself."""
    return accumulate(id.split("."), "{}.{}".format)


def touched(baseline: Snapshot, tree: Snapshot, command: str, holding: Collection[str] = ()) -> Touched:
    """`holding` has the dotted names of the files in which the runner found tests. This blocks."""
    scripts = _scripts(baseline, tree, command)
    links = [path for path, entry in baseline.entries.items() if entry.kind == "link" and is_test(path)]
    doubts, among_code, has_fewer = {}, [], False
    for path in dict.fromkeys([*tree.changed_from(baseline), *links]):
        before, after = (_content(snapshot, path) for snapshot in (baseline, tree))
        if before == after:
            continue
        if path in scripts or _settings(path, before) != _settings(path, after):
            doubts[path] = f"the test runner's settings in {path} were changed"
        elif before is None:
            continue
        elif not is_test(path):
            holds_tests = path.removesuffix(".py").replace("/", ".") in holding
            if holds_tests and not additions.keeps_tests(path, before, after or b""):
                among_code.append(f"existing tests in {path} were changed")  # to put it back would undo the work
        elif after is None:
            doubts[path] = f"{path} was deleted"
        elif not (is_test_code(path) and additions.only_adds(path, before, after)):
            doubts[path] = f"existing tests in {path} were changed"
        if path in doubts and len(_ASSERTION.findall(after or b"")) < len(_ASSERTION.findall(before or b"")):
            has_fewer = True
    return Touched([*doubts.values(), *among_code], frozenset(doubts), has_fewer)


def _content(snapshot: Snapshot, path: str) -> bytes | None:
    """A commit may hold other line ends than the files that were checked out of it."""
    entry = snapshot.entries.get(path)
    return (snapshot.read(path) or entry.data).replace(b"\r\n", b"\n") if entry else None


def _scripts(baseline: Snapshot, tree: Snapshot, command: str) -> set[str]:
    """The files by which the command runs the tests."""
    if re.search(r"\bnpm\b", command):
        command += " " + json.dumps(_settings("package.json", baseline.read("package.json")), default=str)
    words = {word.removeprefix("./") for word in re.findall(r"[\w./-]+", command)}
    words |= {"Makefile"} if "make" in words else set()
    runs_things = r"Makefile|(?:.*/)?(?:[^.]*|.*\.(?:sh|bash|ini|cfg)|.*(?:run|manage|setup|config)[^/]*)"
    files = (word for word in words if word in baseline.paths or word in tree.paths)
    return {word for word in files if re.fullmatch(runs_things, word)}


def _settings(path: str, data: bytes | None) -> object:
    """The part of a file that steers a test runner, or None if it has none."""
    name = path.rpartition("/")[2]
    if data is None or _STEERS_THE_RUNNER.fullmatch(name) or _SHADOWS_THE_RUNNER.match(path):
        return data
    try:
        return _section(name, data) or None
    except (ValueError, RecursionError, configparser.Error, Unverifiable):
        return data


def _section(name: str, data: bytes) -> object:
    if name == "pyproject.toml":
        return table(tomllib.loads(data.decode()), "tool", "pytest")
    if name in ("setup.cfg", "tox.ini"):
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.read_string(data.decode())
        return [dict(parser[section]) for section in ("pytest", "tool:pytest") if section in parser]
    if name == "package.json":
        package = table(json.loads(data))
        scripts = {key: script for key, script in table(package, "scripts").items() if "test" in key}
        return scripts | {key: package[key] for key in ("jest", "mocha") if key in package}
    if name.startswith("vite.config."):
        return data if re.search(rb"\btest\b", data) else None
    if name == "pom.xml":
        project = maven.parse(data, name)
        parts = [plugin for plugin in project.iter("plugin") if "surefire" in plugin.findtext("artifactId", "")]
        parts += [part for part in project.iterfind(".//properties/*") if _SUREFIRE_PROPERTY.fullmatch(part.tag)]
        return [ElementTree.tostring(part) for part in [*parts, *project.iter("testSourceDirectory")]]
    return None
