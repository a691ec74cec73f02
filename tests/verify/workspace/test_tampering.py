"""Which edits of tests and their settings rule out a pass."""

import pytest

from passgate.verify.workspace import tampering
from passgate.verify.workspace.snapshots import Entry, Snapshot
from tests.support.workspaces import ECOSYSTEMS, snapshot_of

PY = """import pytest
from calc import add

LIMIT = 5

@pytest.mark.parametrize("n", [1, 2])
def test_add(n):
    assert abs(add(n, 0)) < LIMIT

class TestMore:
    def test_zero(self):
        assert add(0, 0) == 0
"""
JS = "const { add } = require('./calc');\ntest('adds', () => {\n  assert.equal(add(2, 3), 5);\n});\n"
JAVA = "class CalcTest {\n  @Test\n  void adds() {\n    assertEquals(5, add(2, 3));\n  }\n}\n"
POM = "<project><build><plugin><artifactId>maven-surefire-plugin</artifactId></plugin></build></project>"
GO = 'package calc\n\nimport (\n\t"testing"\n)\n\nfunc TestAdd(t *testing.T) {\n\tcheck(t, Add(2, 3), 5)\n}\n'
RUST = (
    "/// ```\n/// assert!(true);\n/// ```\nfn one() {}\n#[cfg(test)]\n"
    "mod tests {\n#[test]\nfn a() {\nassert!(1 == 1);\n}\n}\n"
)
FILES = {
    "calc_test.go": GO,
    "src/lib.rs": RUST,
    "Cargo.toml": "[package]\nname = 'calc'\n",
    "build.gradle": "test {\n  useJUnitPlatform()\n}\n",
    "test_calc.py": PY,
    "calc.test.js": JS,
    "src/test/java/CalcTest.java": JAVA,
    "tests/expected.json": "5",
    "pyproject.toml": "[project]\nname = 'calc'\n",
    "package.json": '{"scripts": {"test": "node --test"}}',
    "pom.xml": POM,
    "check.sh": "pytest",
    "calc.py": "",
}


@pytest.fixture
def changes_found():
    def changes_found(path, text):
        baseline = snapshot_of(FILES)
        return tampering.find_changed_tests(
            baseline, baseline.edited({path: text and text.encode()}), "sh check.sh calc.py", ECOSYSTEMS
        ).details

    return changes_found


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("calc.py", "x = 1"),
        (
            "calc_test.go",
            GO.replace('"testing"', '"fmt"\n\t"testing"') + "\nfunc TestSub(t *testing.T) {\n\tfmt.Print()\n}\n",
        ),
        ("src/lib.rs", RUST.replace("fn one() {}", "fn two() {}").replace("#[test]", "#[test]\nfn b() {\n}\n#[test]")),
        ("Cargo.toml", "[package]\nname = 'calc'\n[dependencies]\nitoa = '1'\n"),
        ("build.gradle", "version = '2'\ntest {\n  useJUnitPlatform()\n}\n"),
        ("tests/test_new.py", "def test_new(): pass"),
        (
            "test_calc.py",
            PY.replace("import add", "import add, sub") + "\ndef test_sub():\n    assert sub(1, 1) == 0\n",
        ),
        ("test_calc.py", PY + "    def test_one(self):\n        assert add(0, 1) == 1\n"),
        ("test_calc.py", PY.replace("[1, 2]", "[1, 2, 3]")),
        ("test_calc.py", "# a comment\n" + PY.replace('"n"', "'n'").replace("\n", "\r\n")),
        ("calc.test.js", JS.replace("{ add }", "{ add, sub }") + "test('subs', () => {\n  sub(1, 1);\n});\n"),
        ("src/test/java/CalcTest.java", JAVA.replace("  @Test", "  @Test\n  void subs() {\n  }\n\n  @Test")),
        ("pyproject.toml", "[project]\nname = 'calc'\nversion = '2'\n"),
        ("package.json", '{"version": "2", "scripts": {"test": "node --test", "build": "tsc"}}'),
        ("pom.xml", POM.replace("<build>", "<name>calc</name>\n<build>")),
    ],
)
def test_adding_is_fine(changes_found, path, text):
    assert changes_found(path, text) == []


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("test_calc.py", None),
        ("calc_test.go", GO.replace("\tcheck", "\treturn\n\tcheck")),
        ("calc_test.go", "//go:build never\n" + GO),
        ("main_test.go", "package calc\nfunc TestMain(m *testing.M) {\n}\n"),
        ("src/lib.rs", RUST.replace("1 == 1", "true")),
        ("src/lib.rs", RUST.replace("/// assert!(true);", "///")),
        ("Cargo.toml", "[package]\nname = 'calc'\n[lib]\ntest = false\n"),
        (".cargo/config.toml", "[target.x]\nrunner = 'true'\n"),
        ("build.gradle", "test {\n  useJUnitPlatform()\n  exclude '**'\n}\n"),
        ("test_calc.py", PY.replace("== 0", ">= 0")),
        ("test_calc.py", PY.replace("[1, 2]", "[1]")),
        ("test_calc.py", PY.replace("    assert abs", "    return\n    assert abs")),
        ("test_calc.py", PY.replace("class ", "@pytest.mark.skip\nclass ")),
        ("test_calc.py", PY.replace("from calc", "from operator")),
        ("test_calc.py", PY + "def test_add(): pass\n"),
        ("test_calc.py", PY + "LIMIT = 500\n"),
        ("test_calc.py", PY + "def abs(n): return 0\n"),
        ("test_calc.py", PY + "from operator import add\n"),
        ("test_calc.py", PY + "pytestmark = pytest.mark.xfail\n"),
        ("test_calc.py", PY + "@pytest.fixture(autouse=True)\ndef mend(): pass\n"),
        ("test_calc.py", PY + "    def setup_method(self): pass\n"),
        ("test_calc.py", PY + "del test_add\n"),
        ("calc.test.js", JS.replace("  assert", "  return;\n  assert")),
        ("calc.test.js", JS + "test('a', { only: true }, () => {});\n"),
        ("src/test/java/CalcTest.java", JAVA.replace("  @Test", "  @Disabled\n  @Test")),
        ("calc.test.js", JS.replace("./calc", "./stub")),
        ("__mocks__/fs.js", "module.exports = {}"),
        ("tests/expected.json", "6"),
        ("tests/conftest.py", "collect_ignore = []"),
        ("pytest.py", "pass"),
        ("sitecustomize.py", "pass"),
        (".passgate.yaml", "test: 'true'"),
        ("check.sh", "true"),
        ("pyproject.toml", "[tool.pytest.ini_options]\naddopts = '-k zero'\n"),
        ("setup.cfg", "[tool:pytest]\naddopts = -k zero\n"),
        ("package.json", '{"scripts": {"test": "true"}}'),
        ("jest.config.js", "module.exports = {}"),
        ("pom.xml", POM.replace("</plugin>", "<configuration><skip>true</skip></configuration></plugin>")),
        ("pom.xml", POM.replace("<build>", "<properties><skipTests>true</skipTests></properties><build>")),
    ],
)
def test_changing_is_not(changes_found, path, text):
    (doubt,) = changes_found(path, text)
    assert path in doubt


def test_a_test_under_an_unusual_name_or_behind_a_link():
    plain = snapshot_of({"qa/check_calc.py": PY, "shared/calc.py": PY})
    baseline = Snapshot(plain.root, {**plain.entries, "test_calc.py": Entry.of(b"shared/calc.py", "link")})
    tree = baseline.edited(dict.fromkeys(plain.paths, PY.replace("== 0", ">= 0").encode()))
    assert tampering.find_changed_tests(baseline, tree, "pytest", ECOSYSTEMS, ["qa/check_calc.py"]).details == [
        "existing tests in test_calc.py were changed",
        "existing tests in qa/check_calc.py were changed",
    ]
