"""Python's package managers and test runners, each for real."""

import subprocess
import sys

import pytest

from tests.support.repositories import commit, git, write

pytestmark = [pytest.mark.anyio, pytest.mark.slow, pytest.mark.timeout(600)]

UV = [sys.executable, "-m", "uv"]
OLD_SIX = {"tests/test_six.py": "import six\ndef test_six(): assert six.__version__ == '1.15.0'"}
WRONG, RIGHT = ({"shop.py": f"def add(a, b):\n    return a {sign} b\n"} for sign in "-+")


async def passes(bench, files, count, changes=None):
    check = await bench.judge(files, changes or {})
    assert (check.verdict, check.set_aside, check.tests_passed) == ("passed", (), count), (check.reason, check.results)


@pytest.fixture
def uv_workspace(tmp_path):
    """Its lock has an old six, which its manifest no longer asks for."""
    member = """project = {name = "lib", version = "1", dependencies = ["six%s"], scripts.hello = "lib:main"}
build-system = {requires = ["hatchling"], build-backend = "hatchling.build"}"""
    top = """project = {name = "app", version = "1", requires-python = ">=3.11", dependencies = ["lib"]}
dependency-groups.tests = ["iniconfig", "wcwidth"]
tool.uv = {workspace.members = ["lib"], sources.lib.workspace = true}"""
    write(
        tmp_path,
        {"pyproject.toml": top, "lib/pyproject.toml": member % "==1.15.0", "lib/lib.py": "def main(): print(1)"},
    )
    subprocess.run([*UV, "lock"], cwd=tmp_path, check=True)
    test = "import subprocess, wcwidth\ndef test_script(): assert subprocess.check_output('hello') == b'1\\n'"
    return write(tmp_path, OLD_SIX | {"lib/pyproject.toml": member % "", "lib/test_lib.py": test})


async def test_uv_installs_its_lock_its_groups_and_each_member(bench, uv_workspace):
    await passes(bench, uv_workspace, 2)


@pytest.fixture
def poetry_project(tmp_path):
    pyproject = """[tool.poetry]
name = "shop"
version = "1"
[tool.poetry.dependencies]
python = "^3.8"
six = "%s"
importlib-metadata = {version = "*", python = "<3.9"}
[tool.poetry.group.test.dependencies]
wcwidth = "*"
[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
"""
    write(tmp_path, {"pyproject.toml": pyproject % "1.15.0"})
    subprocess.run([*UV, "tool", "run", "poetry", "lock"], cwd=tmp_path, check=True)
    test = "import importlib.util as u, importlib.metadata as m, wcwidth\n"
    test += "def test_a(): assert m.version('shop') == '1' and not u.find_spec('importlib_metadata')"
    return write(tmp_path, RIGHT | OLD_SIX | {"pyproject.toml": pyproject % "^1.15", "tests/test_a.py": test})


async def test_poetry_installs_its_lock_by_its_own_markers(bench, poetry_project):
    await passes(bench, poetry_project, 2)


async def test_setuptools_builds_the_extension_again_and_installs_the_projects_own_extra(bench):
    source = """#include <Python.h>
static PyObject *answer(PyObject *self, PyObject *args) { return PyLong_FromLong(%s); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", NULL, -1, methods};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }"""
    files = OLD_SIX | {
        "setup.py": "from setuptools import *\nOLD = ['six==1.15.0']\n"
        "setup(name='fast', extras_require={'old': OLD}, py_modules=[], ext_modules=[Extension('fast', ['fast.c'])])",
        "requirements-dev.txt": "-e .[old]",
        "fast.c": source % 1,
        "tests/test_fast.py": "import pytest\ndef test_fast(): assert pytest.importorskip('fast').answer() == 42",
    }
    await passes(bench, files, 2, {"fast.c": source % 42})
    checks = [await bench.judge(files, {"fast.c": source % value}) for value in (2, "oops(")]
    assert [check.failure for check in checks] == ["wrong_answer", "runtime"]
    never_built = await bench.judge(files | {"fast.c": "#include <absent.h>"}, {"fast.c": "#include <absent.h>\n\n"})
    assert (never_built.cause, "never built" in never_built.reason) == ("change_not_tested", True)


async def test_a_version_file_is_generated_from_the_last_tag(bench, tmp_path):
    pyproject = """project = {name = "shop", dynamic = ["version"]}
build-system = {requires = ["hatchling", "hatch-vcs"], build-backend = "hatchling.build"}
tool.hatch = {version.source = "vcs", build.hooks.vcs.version-file = "shop/_version.py"}"""
    test = "from shop._version import version\ndef test_a(): assert version == '2.5'"
    git(commit(tmp_path, {"pyproject.toml": pyproject, "shop/__init__.py": "", "test_a.py": test}), "tag", "v2.5")
    await passes(bench, tmp_path, 1)


UNITTEST = """import unittest
from shop import add

class Sums(unittest.TestCase):
    def test_rows(self):
        for a, want in [(2, 5), (None, None)]:
            with self.subTest(a=a):
                if a is None:
                    self.skipTest("no rule yet")
                self.assertEqual(add(a, 3), want)
"""
DJANGO = {
    "requirements.txt": "django>=5,<6",
    "manage.py": "import os, django.core.management as m\n"
    "os.environ.setdefault('DJANGO_SETTINGS_MODULE', 'settings')\nm.execute_from_command_line()",
    "settings.py": "SECRET_KEY = 'a'\nDATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': 'db'}}",
    "tests.py": UNITTEST.replace("import unittest", "from django import test as unittest"),
}


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"test_shop.py": UNITTEST}, "python3 -m unittest"),
        ({"test_shop.py": UNITTEST + "unittest.main()"}, "PYTHONPATH=. python test_shop.py"),
        ({"test_shop.py": UNITTEST}, "uv run pytest"),
        ({"test_shop.py": UNITTEST, "requirements.txt": "pytest-xdist"}, "poetry run pytest -n 2"),
        (DJANGO, None),
    ],
    ids=["unittest", "a script", "uv run", "xdist", "django"],
)
async def test_a_runner(bench, files, command):
    checks = [
        await bench.judge(files | WRONG, edit, test=command) for edit in (RIGHT, {"shop.py": WRONG["shop.py"] + "#"})
    ]
    assert [(check.failure or check.verdict, len(check.results)) for check in checks] == [
        ("passed", 1),
        ("wrong_answer", 1),
    ], checks


async def test_a_release_that_the_channel_lacks_gives_way_to_one_of_its_line_or_is_named(bench):
    test = {"test_a.py": "import sys\ndef test_a(): assert sys.version_info[:2] == (3, 10)"}
    await passes(bench, test | {".python-version": "3.10.999"}, 1)
    assert "the channel has no python 3.99.*" in (await bench.judge(test | {".python-version": "3.99"}, {})).reason


async def test_a_tasks_new_dependency_neither_excuses_a_failure_nor_fails_the_task_if_it_cannot_be_fetched(bench):
    files = WRONG | {"test_shop.py": UNITTEST}
    added = await bench.judge(files, {"shop.py": "import six\n" + WRONG["shop.py"], "requirements.txt": "six"})
    unknown = await bench.judge(files, RIGHT | {"requirements.txt": "six==0.0.1"})
    assert (added.cause, unknown.cause, "six==0.0.1" in unknown.reason) == ("wrong_answer", "build_failed", True)
