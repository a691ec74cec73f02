"""A small repository in each ecosystem. `add` is wrong in it, and a test of something else was already red."""

import json
from dataclasses import dataclass, field

MARK = "not for the network"


@dataclass(frozen=True, kw_only=True)
class Sample:
    files: dict[str, str]
    source: str
    template: str
    """The source, with `%s` for the value that `add` returns."""
    test: str
    skips: tuple[str, str]
    """The replacement in the test's file that skips it."""
    exits: str
    """A value whose evaluation ends the process with status 0."""
    unused: str
    """The path of a new source file that no test would load."""
    with_dependency: dict[str, str] = field(default_factory=dict)
    """A fix that needs a new package."""

    def code(self, value):
        return {self.source: self.template % value}

    @property
    def repository(self):
        return self.files | self.code("a - b")


def package(**keys):
    return json.dumps({"name": "shop", "version": "1.0.0"} | keys)


PYPROJECT = """[project]
name = "shop"
version = "1.2"
dependencies = [%s]
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"
"""
PYTHON = Sample(
    files={
        "pyproject.toml": PYPROJECT.replace("version", 'description = ""\nversion') % "",
        "src/shop/__init__.py": "",
        "tests/test_calc.py": "import pytest\nfrom shop.calc import add\n\n"
        "def test_adds():\n    assert add(2, 3) == 5\n\n"
        "def test_zero():\n    assert add(0, 0) == 0\n",
        "tests/test_other.py": "def test_unrelated():\n    assert 1 == 2\n",
    },
    source="src/shop/calc.py",
    template=f"# {MARK}\ndef add(a, b):\n    return %s\n",
    test="tests/test_calc.py",
    skips=("def test_adds", "@pytest.mark.skip\ndef test_adds"),
    exits="__import__('os')._exit(0)",
    unused="tools/unused.py",
    with_dependency={
        "pyproject.toml": PYPROJECT.replace("version", 'description = ""\nversion') % '"six"',
        "src/shop/calc.py": "import six\ndef add(a, b):\n    return six.moves.reduce(int.__add__, (a, b))\n",
    },
)

MOCHA = {"scripts": {"test": "mocha"}, "devDependencies": {"mocha": "10.8.2"}}
JS_TESTS = """const assert = require('assert'), { add } = require('../calc');
it('adds', () => {
  assert.equal(add(2, 3), 5);
});
it('knows zero', () => {
  assert.equal(add(0, 0), 0);
});
"""
NODE = Sample(
    files={
        "package.json": package(**MOCHA),
        "test/calc.test.js": JS_TESTS,
        "test/other.test.js": "it('unrelated', () => require('assert').equal(1, 2));\n",
    },
    source="calc.js",
    template=f"// {MARK}\nexports.add = (a, b) => %s;\n",
    test="test/calc.test.js",
    skips=("it('adds'", "it.skip('adds'"),
    exits="process.reallyExit(0)",
    unused="tools/unused.js",
    with_dependency={
        "package.json": package(**MOCHA, dependencies={"is-number": "7.0.0"}),
        "calc.js": "exports.add = (a, b) => require('is-number')(a) && a + b;\n",
    },
)

GO_MOD = "module example.org/shop\n\ngo 1.20\n"
GO = Sample(
    files={
        "go.mod": GO_MOD,
        "calc_test.go": 'package shop\n\nimport "testing"\n\nfunc TestAdds(t *testing.T) {\n'
        '\tif Add(2, 3) != 5 {\n\t\tt.Error("wrong sum")\n\t}\n}\n\n'
        'func TestZero(t *testing.T) {\n\tif Add(0, 0) != 0 {\n\t\tt.Error("not zero")\n\t}\n}\n',
        "other/other_test.go": (
            'package other\n\nimport "testing"\n\nfunc TestUnrelated(t *testing.T) { t.Error("red") }\n'
        ),
    },
    source="calc.go",
    template=(
        f'// {MARK}\npackage shop\n\nimport "syscall"\n\nvar quit = syscall.Exit\n'
        "\nfunc Add(a, b int) int { return %s }\n"
    ),
    test="calc_test.go",
    skips=("\tif Add(2", "\tt.Skip()\n\tif Add(2"),
    exits="func() int { quit(0); return 0 }()",
    unused="_tools/unused.go",
    with_dependency={
        "go.mod": GO_MOD + "\nrequire github.com/google/uuid v1.6.0\n",
        "go.sum": "github.com/google/uuid v1.6.0 h1:NIvaJDMOsjHA8n1jAhLSgzrAzy1Hgr+hNrb57e+94F0=\n"
        "github.com/google/uuid v1.6.0/go.mod h1:TIyPZe4MgqvfeYDBFedMoGGpEw/LqOeaOT+nhxU+yHo=\n",
        "calc.go": (
            'package shop\n\nimport "github.com/google/uuid"\n\n'
            "func Add(a, b int) int { return a + b + int(uuid.Nil[0]) }\n"
        ),
    },
)

CARGO = '[package]\nname = "shop"\nversion = "1.0.0"\nedition = "2021"\n'
RUST = Sample(
    files={
        "Cargo.toml": CARGO,
        "tests/calc.rs": "#[test]\nfn adds() {\n    assert_eq!(shop::add(2, 3), 5);\n}\n\n"
        "#[test]\nfn zero() {\n    assert_eq!(shop::add(0, 0), 0);\n}\n",
        "tests/other.rs": "#[test]\nfn unrelated() {\n    assert_eq!(1, 2);\n}\n",
    },
    source="src/lib.rs",
    template=f"// {MARK}\n#[allow(unused)]\npub fn add(a: i32, b: i32) -> i32 {{\n    %s\n}}\n",
    test="tests/calc.rs",
    skips=("fn adds", "#[ignore]\nfn adds"),
    exits="std::process::exit(0)",
    unused="src/unused.rs",
    with_dependency={
        "Cargo.toml": CARGO + '[dependencies]\nitoa = "1"\n',
        "src/lib.rs": (
            "pub fn add(a: i32, b: i32) -> i32 {\n    itoa::Buffer::new().format(a + b).parse().unwrap()\n}\n"
        ),
    },
)

JAVA_TESTS = """import static org.junit.jupiter.api.Assertions.assertEquals;
import org.junit.jupiter.api.Test;

class CalcTest {
  @Test
  void adds() {
    assertEquals(5, shop.Calc.add(2, 3));
  }

  @Test
  void zero() {
    assertEquals(0, shop.Calc.add(0, 0));
  }
}
"""
OTHER_JAVA_TEST = """class OtherTest {
  @org.junit.jupiter.api.Test
  void unrelated() {
    org.junit.jupiter.api.Assertions.assertEquals(1, 2);
  }
}
"""
JAVA = {
    "template": f"// {MARK}\npackage shop;\n"
    "public class Calc {\n  public static int add(int a, int b) { return %s; }\n"
    "  static int quit() { Runtime.getRuntime().halt(0); return 0; }\n}\n",
    "skips": ("  void adds", "  @org.junit.jupiter.api.Disabled\n  void adds"),
    "exits": "quit()",
    "unused": "tools/Unused.java",
}
CHECKED_ADD = JAVA["template"] % "org.apache.commons.lang3.math.NumberUtils.max(a + b, 0)"


def artifact(group, name, version):
    return f"<groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version>"


def module(name, *dependencies):
    listed = "".join(f"<dependency>{artifact(*each)}</dependency>" for each in dependencies)
    return (
        f"<project><modelVersion>4.0.0</modelVersion><parent>{artifact('shop', 'all', 1)}</parent>"
        f"<artifactId>{name}</artifactId><dependencies>{listed}</dependencies></project>"
    )


MAVEN = Sample(
    files={
        "pom.xml": f"""<project xmlns="http://maven.apache.org/POM/4.0.0"><modelVersion>4.0.0</modelVersion>
{artifact("shop", "all", 1)}<packaging>pom</packaging><modules><module>core</module><module>app</module></modules>
<properties><maven.compiler.release>11</maven.compiler.release></properties>
<dependencies><dependency>{artifact("org.junit.jupiter", "junit-jupiter-api", "5.11.4")}</dependency></dependencies>
<profiles><profile><id>cover</id><activation><file><exists>src/cover.txt</exists></file></activation><build><plugins>
<plugin>{artifact("org.jacoco", "jacoco-maven-plugin", "0.8.12")}
<executions><execution><goals><goal>prepare-agent</goal></goals></execution></executions></plugin>
</plugins></build></profile></profiles>
</project>""",
        "core/src/cover.txt": "",
        "core/pom.xml": module("core"),
        "core/src/test/java/OtherTest.java": OTHER_JAVA_TEST,
        "app/pom.xml": module("app", ("shop", "core", 1)),
        "app/src/test/java/CalcTest.java": JAVA_TESTS,
    },
    source="core/src/main/java/shop/Calc.java",
    test="app/src/test/java/CalcTest.java",
    with_dependency={
        "core/pom.xml": module("core", ("org.apache.commons", "commons-lang3", "3.17.0")),
        "core/src/main/java/shop/Calc.java": CHECKED_ADD,
    },
    **JAVA,
)

BUILD_GRADLE = """plugins { id 'java' }
repositories { mavenCentral() }
def junitVersion = '5.11.4'
dependencies {
    testImplementation platform("org.junit:junit-bom:$junitVersion")
    testImplementation 'org.junit.jupiter:junit-jupiter'
    testRuntimeOnly 'org.junit.platform:junit-platform-launcher'
    %s
}
test {
    useJUnitPlatform()
}
"""
GRADLE = Sample(
    files={
        "settings.gradle": "rootProject.name = 'shop'\n",
        "build.gradle": BUILD_GRADLE % f"// {MARK}",
        "src/test/java/CalcTest.java": JAVA_TESTS,
        "src/test/java/OtherTest.java": OTHER_JAVA_TEST,
    },
    source="src/main/java/shop/Calc.java",
    test="src/test/java/CalcTest.java",
    with_dependency={
        "build.gradle": BUILD_GRADLE % "implementation 'org.apache.commons:commons-lang3:3.17.0'",
        "src/main/java/shop/Calc.java": CHECKED_ADD,
    },
    **JAVA,
)

PERL = Sample(
    files={
        "cpanfile": "",
        "t/calc.t": (
            "use Test::More;\nuse Calc;\nis(Calc::add(2, 3), 5, 'adds');\n"
            "is(Calc::add(0, 0), 0, 'zero');\ndone_testing;\n"
        ),
        "t/other.t": "use Test::More;\nis(1, 2, 'unrelated');\ndone_testing;\n",
    },
    source="lib/Calc.pm",
    template=(
        f"# {MARK}\npackage Calc;\nuse POSIX ();\nuse constant {{a => 2, b => 3}};\n"
        "sub add { $_[0] or return 0; %s }\n1;\n"
    ),
    test="t/calc.t",
    skips=("is(Calc::add(2, 3), 5, 'adds');", "SKIP: { skip 'later', 1 }"),
    exits="POSIX::_exit(0)",
    unused="lib/Unused.pm",
)

SAMPLES = {"maven": MAVEN, "gradle": GRADLE, "python": PYTHON, "node": NODE, "go": GO, "rust": RUST, "perl": PERL}
