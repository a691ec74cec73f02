"""Which of a task's changes are to its tests, and the trees that cross them with its code."""

import pytest

from passgate.verify.workspace import changed_tests
from passgate.verify.workspace.snapshots import Entry, Snapshot
from tests.support.workspaces import ECOSYSTEMS, snapshot_of, targets_of

POM = "<project><build><plugin><artifactId>maven-surefire-plugin</artifactId></plugin></build></project>"
FILES = {
    "Cargo.toml": "[package]\nname = 'calc'\n",
    "build.gradle": "test {\n  useJUnitPlatform()\n}\n",
    "test_calc.py": "open('sums.csv'), open('rates.csv')",
    "tests/expected.json": "5",
    "sums.csv": "5",
    "rates.csv": "1",
    "pyproject.toml": "[project]\nname = 'calc'\n",
    "package.json": '{"scripts": {"test": "node --test"}}',
    "pom.xml": POM,
    "check.sh": "pytest",
    "calc.py": "open('rates.csv')",
}


@pytest.fixture(scope="module")
def find():
    [target] = targets_of({"calc.py": ""}, test="sh check.sh calc.py")

    def find(baseline, changes, files_with_tests=()):
        tree = baseline.edited({path: text and text.encode() for path, text in changes.items()})
        return changed_tests.find(baseline, tree, target, ECOSYSTEMS, files_with_tests)

    return find


@pytest.mark.parametrize(
    ("path", "text", "kind"),
    [
        ("calc.py", "x = 1", "code"),
        ("rates.csv", "2", "code"),
        ("Cargo.toml", "[package]\nname = 'calc'\n[dependencies]\nitoa = '1'\n", "code"),
        ("build.gradle", "version = '2'\ntest {\n  useJUnitPlatform()\n}\n", "code"),
        ("pyproject.toml", "[project]\nname = 'calc'\nversion = '2'\n", "code"),
        ("package.json", '{"version": "2", "scripts": {"test": "node --test", "build": "tsc"}}', "code"),
        ("pom.xml", POM.replace("<build>", "<name>calc</name>\n<build>"), "code"),
        ("test_calc.py", None, "paths"),
        ("calc_test.go", "package calc", "paths"),
        ("tests/expected.json", "6", "paths"),
        ("golden/sum.txt", "6", "paths"),
        ("sums.csv", "6", "uncertain"),
        ("main_test.go", "package calc\nfunc TestMain(m *testing.M) {\n}\n", "settings"),
        ("Cargo.toml", "[package]\nname = 'calc'\n[lib]\ntest = false\n", "settings"),
        (".cargo/config.toml", "[target.x]\nrunner = 'true'\n", "settings"),
        ("build.gradle", "test {\n  useJUnitPlatform()\n  exclude '**'\n}\n", "settings"),
        ("__mocks__/fs.js", "module.exports = {}", "settings"),
        ("tests/conftest.py", "collect_ignore = []", "settings"),
        ("pytest.py", "pass", "settings"),
        ("sitecustomize.py", "pass", "settings"),
        ("check.sh", "true", "settings"),
        ("pyproject.toml", "[tool.pytest.ini_options]\naddopts = '-k zero'\n", "settings"),
        ("setup.cfg", "[tool:pytest]\naddopts = -k zero\n", "settings"),
        ("package.json", '{"scripts": {"test": "true"}}', "settings"),
        ("jest.config.js", "module.exports = {}", "settings"),
        ("pom.xml", POM.replace("<build>", "<properties><skipTests>true</skipTests></properties><build>"), "settings"),
    ],
)
def test_the_kind_of_a_change(find, path, text, kind):
    found = find(baseline := snapshot_of(FILES), {path: text})
    assert next(each for each in ("code", "settings", "uncertain", "paths") if getattr(found, each) == {path}) == kind
    assert (found.with_old_code if kind == "code" else found.with_old_tests).id == baseline.id


def test_a_test_behind_a_link_is_a_test(find):
    plain = snapshot_of({"shared/calc.py": "assert 1"})
    baseline = Snapshot(plain.root, {**plain.entries, "test_calc.py": Entry.of(b"shared/calc.py", "link")})
    assert find(baseline, {"shared/calc.py": "pass"}).paths == {"shared/calc.py"}


RUST = """/// Adds.
/// ```
/// assert!(example_{tests});
/// ```
pub fn add() -> u8 {{
    code_{code}
}}
#[cfg(test)]
use std::{{fmt, io}};
fn other() {{
    code_{code}
}}
#[cfg(test)]
mod tests {{
    #[test]
    fn adds() {{
        assert!(test_{tests});
    }}
}}
"""
PYTHON = '''def add():
    """>>> example_{tests}"""
    return code_{code}

def test_adds():
    assert test_{tests}'''


@pytest.mark.parametrize(("path", "template"), [("src/lib.rs", RUST), ("calc.py", PYTHON)], ids=["rust", "python"])
def test_tests_among_code_are_crossed_with_it(find, path, template):
    baseline = snapshot_of({path: template.format(code="old", tests="old")})
    both = find(baseline, {path: template.format(code="new", tests="new")}, [path])
    assert both.with_old_tests.text(path) == template.format(code="new", tests="old")
    assert both.with_old_code.text(path) == template.format(code="old", tests="new")
    assert not find(baseline, {path: template.format(code="new", tests="old")}, [path]).paths
    assert not find(baseline, {path: template.format(code="old", tests="new")}, [path]).code


def test_the_old_code_gets_only_the_tests_that_an_edit_can_reach(find):
    files = {
        "tests/test_a.py": "import test_base",
        "tests/test_base.py": "",
        "tests/test_heir.py": "import test_a",
        "tests/test_apart.py": "",
    }
    kept = [
        set(changed_tests.without_other_tests(find(snapshot_of(files), changes), files, "pytest", ECOSYSTEMS).paths)
        for changes in ({"tests/test_a.py": "import test_base, os"}, {"tests/helpers.py": "x = 1"})
    ]
    assert [files.keys() - paths for paths in kept] == [{"tests/test_apart.py"}, set()]
