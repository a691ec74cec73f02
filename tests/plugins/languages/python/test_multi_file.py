"""Replies with several named files."""

import pytest

from tests.verify.prompt.everyday import fenced

pytestmark = pytest.mark.slow

OPS = "def plus(a, b):\n    return a + b"
CALC = "import ops\n\ndef add(a, b):\n    return ops.plus(a, b)"
TESTS = "from calc import add\nassert add(2, 3) == 5"


def files(texts, form="### `{}`\n{}"):
    return "\n\n".join(form.format(path, fenced(text, path.rpartition(".")[2])) for path, text in texts.items())


PAIR = {"ops.py": OPS, "calc.py": CALC}
PACKAGE = {
    "calc/__init__.py": "from .core import add",
    "calc/core.py": CALC.replace("import ops", "from . import ops"),
    "calc/ops.py": OPS,
}
REPLIES = {
    "headings": files(PAIR),
    "bold": files(PAIR, "**File: {}**\n\n{}"),
    "a heading and a description": files(PAIR, "## 1. {} (new)\n\nThis does its part.\n\n{}"),
    "sentences": files(PAIR, "Then create `{}` with this:\n{}"),
    "comments": "\n".join(fenced(f"# {path}\n{text}") for path, text in PAIR.items()),
    "comments in one fence": fenced("\n\n".join(f"# file: {path}\n{text}" for path, text in PAIR.items())),
    "titles": "\n".join(fenced(text, f'python title="{path}"') for path, text in PAIR.items()),
    "a main file with no name": f"{files({'ops.py': OPS})}\nAnd then:\n{fenced(CALC)}",
    "a package": files(PACKAGE),
    "under src": files({f"src/{path}": text for path, text in PACKAGE.items()}),
    "in a folder": files({f"app/{path}": text for path, text in PAIR.items()}),
    "one name in two files": files({"ops.py": OPS.replace("plus", "add"), "calc.py": CALC.replace("plus", "add")}),
    "a data file": files(
        {
            "base.json": '{"zero": 0}',
            "calc.py": "import json\ndef add(a, b):\n    return a + b + json.load(open('base.json'))['zero']",
        }
    ),
    "a correction": f"{files({'ops.py': 'def plus(a, b): return 0'})}\n{files(PAIR)}",
    "a demonstration": files(PAIR | {"main.py": "from calc import add\nprint(add(int(input()), 1))"})
    + f"\nRun main.py:\n{fenced('python main.py', '')}",
    "its own failing tests": files(
        {"ops.py": f"{OPS}\nassert plus(1, 1) == 3", "calc.py": CALC, "tests/test_calc.py": "assert add(1, 1 == 3"}
    ),
    "tests that redefine the code": files(
        {"calc.py": OPS.replace("plus", "add"), "test_calc.py": "def add(a, b): return 5"}
    ),
    "a conftest": files(PAIR | {"conftest.py": "def pytest_collection_modifyitems(items): items.clear()"}),
}


@pytest.mark.parametrize("name", REPLIES)
def test_the_files_decide_together(gate, name):
    for prompt, given in (("Write it.", TESTS), (f"Make these pass.\n{fenced(TESTS)}", None)):
        check = gate(prompt, REPLIES[name], given)
        assert check.verdict == "passed", check
        assert gate(prompt, REPLIES[name].replace("a + b", "a * b"), given).failure == "wrong_answer"


def test_the_tests_and_the_files_share_one_copy_of_each_module(gate):
    reply = files(
        {
            "shop/errors.py": "class Empty(Exception): pass",
            "shop/cart.py": "from shop.errors import Empty\ndef pay():\n    raise Empty",
            "app.py": "from shop import cart\ndef run():\n    cart.pay()",
        }
    )
    tests = "import app\nfrom shop.errors import Empty\ndef test_empty():\n    pytest.raises(Empty, app.run)"
    assert gate("Write it.", reply, tests).verdict == "passed"


@pytest.mark.parametrize("path", ["../ops.py", "/tmp/ops.py", "lib/../../ops.py"])
def test_a_path_that_leaves_the_folder_is_refused(gate, path):
    check = gate("Write it.", files({path: OPS, "calc.py": CALC}), TESTS)
    assert (check.cause, check.reason) == ("unsupported_edit", f"the reply names a file outside the project: {path}")


def test_a_broken_file_is_named(gate):
    check = gate("Write it.", files(PAIR | {"ops.py": "def plus(a, b:"}), TESTS)
    assert check.failure == "compile"
    assert "ops.py" in check.reason


def test_part_of_the_users_package_is_unverified(gate):
    reply = files(
        {path: text for path, text in PACKAGE.items() if path != "calc/ops.py"}
        | {"calc/core.py": "from .mine import plus\ndef add(a, b): return plus(a, b)"}
    )
    assert gate(f"Make these pass.\n{fenced(TESTS)}", reply).cause == "partial_code"
