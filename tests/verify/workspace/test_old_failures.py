"""Whose failure an old one is, from real runs."""

import pytest

from tests.support.repositories import commit, write
from tests.support.workspaces import Bench

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture(scope="module")
async def bench():
    async with Bench("bubblewrap", real_reruns=True) as made:
        yield made


GREEN = {
    "shop/__init__.py": "from shop.api import checkout, label",
    "shop/api.py": (
        "from shop import rates, words\ndef checkout(n): return n + rates.tax(n)\ndef label(): return words.name()"
    ),
    "shop/rates.py": "def tax(n): return 0\n",
    "shop/words.py": "def name(): return 'a'\n",
    "test_ok.py": "from shop import label\ndef test_label(): assert label()\ndef test_more(): assert label()",
}
RED = GREEN | {"test_red.py": "from shop import checkout\ndef test_checkout():\n    assert checkout(10) == 12\n"}
WORDS, RATES = ({path: GREEN[path] + "# seen\n"} for path in ("shop/words.py", "shop/rates.py"))
ONLINE = (
    "import socket\nfrom shop import checkout\ndef test_online(): socket.create_connection(('127.0.0.1', checkout(9)))"
)
CASES = {
    "it calls none of the changed code": (RED, WORDS, {}, "passed"),
    "it calls the changed code through another module": (RED, RATES, {}, "failed"),
    "the prompt names it": (RED, WORDS, {"prompt": "See test_checkout."}, "failed"),
    "the prompt names its file": (RED, WORDS, {"prompt": "Look at `test_red.py`"}, "failed"),
    "the prompt asks for a green suite": (RED, WORDS, {"prompt": "Fix the failing test"}, "failed"),
    "the agent ran it": (RED, WORDS, {"commands": ["cd . && pytest test_red.py"]}, "failed"),
    "the agent only read it": (RED, WORDS, {"commands": ["cat test_red.py; pytest"]}, "passed"),
    "it needs a service": (GREEN | {"test_red.py": ONLINE}, RATES, {}, "passed"),
    "it needs a package": (GREEN | {"test_red.py": "import absent"}, RATES, {}, "passed"),
    "the prompt names that package": (
        GREEN | {"test_red.py": "import sale"},
        RATES,
        {"prompt": "Write sale."},
        "missing_dependency",
    ),
    "it only expects the words of a network error": (
        GREEN | {"test_red.py": "import shop\ndef test_a(): assert str(shop.checkout(1)) == 'Connection refused'"},
        RATES,
        {},
        "failed",
    ),
    "it imports a module that the prompt asks for": (
        GREEN | {"test_red.py": "def test_a(): import slug"},
        RATES,
        {"prompt": "Write slug.py"},
        "old_failures",
    ),
    "it has a variable of the same name": (
        GREEN | {"test_red.py": "def test_a():\n    for tax in [1]: assert not tax"},
        RATES,
        {"prompt": "Add a test password"},
        "passed",
    ),
    "it reads a changed constant": (
        GREEN | {"limit.py": "MOST = 1", "test_red.py": "from limit import MOST\ndef test_a(): assert MOST == 3"},
        {"limit.py": "MOST = 2"},
        {},
        "failed",
    ),
    "a new file does not load beside it": (
        GREEN | {"test_red.py": "import absent"},
        {"test_new.py": "import shpo"},
        {},
        "missing_dependency",
    ),
    "make stops at it": (
        RED
        | {
            "Makefile": "test:\n\tpytest test_ok.py test_red.py\n\tpytest test_z.py",
            "test_z.py": "from shop import words",
        },
        WORDS,
        {"test": "make test"},
        "old_failures",
    ),
    "the command does not run a new test": (
        GREEN,
        {"test_new.py": "def test_a(): 1/0"},
        {"test": "pytest test_ok.py"},
        "tests_not_run",
    ),
    "only git reads the changed code": (
        GREEN | {"cli.py": "", ".passgate.yaml": "setup: git describe --always --dirty"},
        {"cli.py": "def broken(:"},
        {},
        "change_not_tested",
    ),
    "it may use changed data": (
        RED | {"shop/rates.py": "RATE = int(open('rate.txt').read())\ndef tax(n): return RATE", "rate.txt": "0"},
        {"rate.txt": "1"},
        {},
        "old_failures",
    ),
    "a new test needs a service": (GREEN, RATES | {"test_red.py": ONLINE}, {}, "needs_outside_access"),
    "the task makes a test need one": (
        GREEN,
        {
            "shop/words.py": ONLINE.replace("test_online", "name").replace(
                "from shop import", "from builtins import int as"
            )
        },
        {},
        "failed",
    ),
    "most tests need one": (GREEN | {f"test_{n}.py": ONLINE for n in range(3)}, RATES, {}, "needs_outside_access"),
    "the runner would stop at it": (
        RED | {"test_z.py": "import shop\ndef test_z(): assert shop.label() == 'a'"},
        {"shop/words.py": "def name(): return 'b'"},
        {"test": "pytest -x"},
        "failed",
    ),
    "a command follows it": (RED, WORDS, {"test": "pytest && ! grep -r seen shop"}, "failed"),
}


@pytest.mark.parametrize("name", CASES)
async def test_an_old_failure(bench, name):
    files, changes, options, verdict = CASES[name]
    check = await bench.judge(files, changes, **options)
    assert (check.reason_code or check.verdict) == verdict, check.reason
    if verdict == "passed":
        assert [id.partition(".")[0] for id in check.set_aside] == ["test_red"]
        assert [result.id for result in check.results if result.outcome == "set_aside"] == list(check.set_aside)


async def test_a_red_test_that_is_not_committed_is_the_tasks(bench, tmp_path):
    assert (await bench.judge(write(tmp_path / "no-git", RED), WORDS)).verdict == "failed"
    tmp_path /= "git"
    assert (await bench.judge(write(commit(tmp_path, GREEN), RED), WORDS)).verdict == "failed"
    assert (await bench.judge(commit(tmp_path, RED), WORDS)).verdict == "passed"


@pytest.mark.parametrize(("added", "verdict"), [("# fine\n", "passed"), ("# TODO\n", "failed")])
async def test_a_check_that_was_red_counts_once_it_has_something_new_to_say(bench, added, verdict):
    files = GREEN | {"shop/old.py": "# TODO", ".passgate.yaml": "checks: ['! grep -rn --include=*.py TODO shop']"}
    check = await bench.judge(files, {"shop/words.py": GREEN["shop/words.py"] + added})
    assert (check.verdict, bool(check.set_aside)) == (verdict, verdict == "passed")


async def test_where_calls_cannot_be_seen_a_test_that_may_reach_the_change_is_unverified(bench):
    test = "require('node:test')('%s', () => require('assert').equal(require('./%s').%s(), 1));"
    files = {
        "api.js": "exports.checkout = () => require('./rates').tax();",
        "rates.js": "exports.tax = () => 0;",
        "words.js": "exports.label = () => 1;",
        "a.test.js": test % ("red", "api", "checkout"),
        "b.test.js": test % ("green", "words", "label"),
    }
    checks = [
        await bench.judge(files, {path: files[path] + "\n// seen"}) for path in ("words.js", "rates.js", "api.js")
    ]
    assert [check.verdict for check in checks] == ["passed", "unverified", "failed"]


async def test_a_project_that_cannot_be_tested_counts_only_if_the_task_touches_it(bench):
    files = {f"api/{path}": text for path, text in (GREEN | {"requirements.txt": ""}).items()}
    files |= {"web/package.json": '{"scripts": {"test": "no-such-runner"}}', "web/app.js": ""}
    untouched = await bench.judge(files, {"api/shop/words.py": WORDS["shop/words.py"]})
    touched = await bench.judge(files, {"web/app.js": None})
    assert (untouched.verdict, untouched.set_aside, untouched.results[0].id) == (
        "passed",
        ("the node project in web",),
        "api: test_ok.test_label",
    )
    assert (touched.verdict, "no-such-runner" in touched.reason) == ("unverified", True)


async def test_a_script_in_a_subfolder_goes_on_after_an_old_failure_and_a_twin_title_is_another_test(bench):
    test = "require('node:test')('handles it', () => require('assert').equal(%s, 1));"
    files = {
        "web/package.json": '{"scripts": {"test": "node --test *a.test.js && node --test b.test.js"}}',
        "web/rates.js": "exports.tax = 1;",
        "web/za.test.js": test % 2,
        "web/b.test.js": test % "require('./rates').tax",
    }
    edits = [{"web/rates.js": "exports.tax = 2;"}, {"web/a.test.js": test % 1}]
    checks = [await bench.judge(files, edit, test="cd web && npm test") for edit in edits]
    assert [(check.verdict, check.fixed) for check in checks] == [("failed", ()), ("passed", ())], checks
