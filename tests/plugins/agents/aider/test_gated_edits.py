"""A real proxy and Docker sandbox, a scripted model, and requests that the real aider made."""

import pytest

from passgate.ledger import queries
from tests.support.proxy import Proxy, steps
from tests.support.sandboxes import require_engine
from tests.support.upstream import Say, Upstream
from tests.verify.edits.trees import block

pytestmark = pytest.mark.slow

FILES = {
    "cart.py": "def total(prices):\n    return max(prices)\n",
    "test_cart.py": "from cart import total\n\n\ndef test_total():\n    assert total([2, 3]) == 5\n",
}
PROMPT = "Fix the total."
FORMATS = {
    "whole": lambda old, new: f"cart.py\n```\ndef total(prices):\n    return {new}(prices)\n```",
    "diff": lambda old, new: f"cart.py\n```python\n{block(line(old), line(new))}```",
    "udiff": lambda old, new: f"```diff\n--- cart.py\n+++ cart.py\n@@ ... @@\n-{line(old)}+{line(new)}```",
}


def line(function):
    return f"    return {function}(prices)\n"


@pytest.fixture(scope="module")
def requests(real_aider):
    usual = {"format": "diff", "files": FILES, "chat": ["cart.py"], "prompts": [PROMPT], "replies": ["No."]}
    cases = {name: {"format": name} for name in (*FORMATS, "ask")}
    cases["skipped"] = {"prompts": [f"{PROMPT} passgate:skip"], "replies": ["Please add test_cart.py", "No."]}
    cases["elsewhere"] = {"files": {"cart.py": "# Another shop\n" + FILES["cart.py"]}}
    results = real_aider([usual | case for case in cases.values()])
    return {name: result["requests"][-1] for name, result in zip(cases, results, strict=True)}


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="module")
def proxy(upstream, tmp_path_factory):
    require_engine()
    folder = tmp_path_factory.mktemp("edits")
    (folder / "shop").mkdir()
    for name, text in FILES.items():
        (folder / "shop" / name).write_text(text)
    workspace = {"root": "shop", "test": "python3 -m pytest -q"}
    route = {"policy": "repair", "model": "small", "attempts": 3, "workspace": workspace}
    with Proxy(folder, {"models": {"small": {"base_url": upstream.url}}, "routes": {"coder": route}}) as running:
        yield running


@pytest.fixture(autouse=True)
def the_workspace_is_untouched(proxy):
    yield
    assert {path.name: path.read_text() for path in (proxy.folder / "shop").iterdir()} == FILES


def messages(requests, client, edit_format):
    return requests[edit_format] if client == "aider" else [{"role": "user", "content": PROMPT}]


@pytest.mark.parametrize(("client", "edit_format"), [("aider", "diff"), ("aider", "udiff"), ("unknown", "whole")])
def test_an_edit_is_tested_before_the_client_sees_it(proxy, upstream, requests, client, edit_format):
    wrong, right = (FORMATS[edit_format]("max", new) for new in ("min", "sum"))
    upstream.script(wrong, right)
    text, report = proxy.ask("coder", messages(requests, client, edit_format), stream=client == "aider")
    assert text == right
    assert steps(report) == [("small", "first", "wrong_answer"), ("small", "repair", "passed")]


@pytest.mark.parametrize(("client", "edit_format"), [("aider", "diff"), ("unknown", "udiff")])
def test_an_edit_that_does_not_apply_is_repaired(proxy, upstream, requests, client, edit_format):
    misquoted, right = (FORMATS[edit_format](old, "sum") for old in ("len", "max"))
    upstream.script(misquoted, right)
    text, report = proxy.ask("coder", messages(requests, client, edit_format))
    assert text == right
    assert steps(report) == [("small", "first", "no_code"), ("small", "repair", "passed")]
    feedback = upstream.bodies[1]["messages"][-1]["content"]
    assert "does not match cart.py" in feedback and FILES["cart.py"] in feedback


def test_words_after_a_failing_edit_do_not_hide_the_tasks_verdict(proxy, upstream, requests):
    broken = "cart.py\n```\npath/to/cart.py\n```"  # aider's linter objects, and it asks again
    first = requests["whole"]
    objection = {"role": "user", "content": "# Fix any errors below, if possible.\n\n## Running: flake8"}
    second = [*first, {"role": "assistant", "content": broken}, objection]
    upstream.script(broken, broken, broken, "I have made the changes.")
    report = [proxy.ask("coder", each, passgate={"session": "words"})[1] for each in (first, second)]
    assert [each["verdict"] for each in report] == ["failed", "unverified"]
    (task,) = queries.tasks(queries.open_ledger(proxy.database), session="words")
    assert (task["requests"], task["verdict"]) == (2, "failed")


@pytest.mark.parametrize(
    ("name", "reply", "reason"),
    [
        ("diff", Say("The total takes the largest price."), "holds no edit"),
        ("diff", Say(FORMATS["diff"]("max", "min") + "\nNow run test_cart.py."), "not in aider's chat"),
        ("diff", Say(FORMATS["diff"]("max", "sum")[:50], "length"), "cut off"),
        ("skipped", Say(FORMATS["diff"]("max", "min")), "passgate:skip"),
        ("elsewhere", Say(FORMATS["diff"]("max", "min")), "working somewhere else"),
        ("ask", Say(FORMATS["diff"]("max", "min")), "side request"),
    ],
)
def test_in_doubt_there_is_one_call(proxy, upstream, requests, name, reply, reason):
    upstream.script(reply)
    text, report = proxy.ask("coder", requests[name])
    assert (text, report["verdict"], len(upstream.received)) == (reply.content, "unverified", 1)
    assert reason in report["reason"]
