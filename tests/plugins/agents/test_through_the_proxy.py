"""Cline's XML mode and Continue, as scripted clients of a real proxy and sandbox, in front of a scripted model."""

import re
import subprocess
import sys
import threading

import pytest

from tests.plugins.agents import shapes as s
from tests.plugins.agents.shapes import assistant, details, user, xml
from tests.support.paths import ROOT
from tests.support.proxy import RIGHT, WRONG, Proxy, steps
from tests.support.sandboxes import require_engine
from tests.support.upstream import Say, Upstream
from tests.verify.task import shop

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/guides/write-an-agent-plugin.md").read_text()
PLUGIN, ITS_TEST = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[:2]
CLAIM, LAST_CLAIM = (xml("attempt_completion", result=words) for words in ("Fixed the total.", "It sums now."))
WRONG_EDIT, RIGHT_EDIT = (
    xml("write_to_file", path="cart.py", content=code) for code in (shop.STILL_WRONG, shop.MENDED)
)


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="module")
def proxy(upstream, tmp_path_factory):
    require_engine()
    folder = tmp_path_factory.mktemp("agents")
    shop.stock(folder / "shop")
    (folder / "tinker.py").write_text(PLUGIN)
    repair = {"policy": "repair", "model": "small", "attempts": 3}
    routes = {
        "repo": repair | {"workspace": {"root": "shop", "test": shop.TEST}},
        "central": repair | {"workspace": {"agent_shell": True, "test": shop.TEST}},
        "snippets": repair,
    }
    config = {"models": {"small": {"base_url": upstream.url}}, "routes": routes, "plugins": ["tinker.py"]}
    with Proxy(folder, config) as running:
        yield running


@pytest.fixture
def root(proxy):
    return shop.stock(proxy.folder / "shop")


def run_as_cline(proxy, route, root):
    """Carries out each XML call until a completion comes. Returns the replies, and the last `passgate` object."""
    messages, replies = list(s.cline_xml(root).messages), []
    while True:
        text, report = proxy.ask(route, messages, stream=True)
        replies.append(text)
        if text.startswith("<attempt_completion>"):
            return replies, report
        if command := re.search(r"<command>(.*)</command>", text, re.DOTALL):
            script = command[1].replace("python3", f"{sys.executable} -B")
            ran = subprocess.run(script, shell=True, cwd=root, capture_output=True, text=True)
            output = [f"[execute_command for '{command[1]}'] Result:", ran.stdout]
        else:
            (root / "cart.py").write_text(re.search(r"<content>(.*)</content>", text, re.DOTALL)[1])
            output = ["[write_to_file for 'cart.py'] Result:", "Saved."]
        messages += [assistant(text), user(*output, details())]


def test_clines_completion_is_bounced_and_the_feedback_put_back(proxy, upstream, root):
    upstream.script(WRONG_EDIT, CLAIM, RIGHT_EDIT, LAST_CLAIM)
    replies, report = run_as_cline(proxy, "repo", root)
    assert replies == [WRONG_EDIT, RIGHT_EDIT, LAST_CLAIM]
    assert report["verdict"] == "passed"
    bounced, last = (body["messages"] for body in upstream.bodies[2:])
    assert bounced[-2] == assistant(CLAIM)
    assert "test_total" in bounced[-1]["content"]
    assert last[: len(bounced) + 1] == [*bounced, assistant(RIGHT_EDIT)]


def test_cline_runs_the_tests_where_the_proxy_cannot_see_the_files(proxy, upstream, root):
    upstream.script(WRONG_EDIT, CLAIM, RIGHT_EDIT, LAST_CLAIM)
    replies, report = run_as_cline(proxy, "central", root)
    assert replies[::2] == [WRONG_EDIT, RIGHT_EDIT, LAST_CLAIM]
    assert all(reply.startswith("<execute_command>") for reply in replies[1::2])
    assert (report["verdict"], report["reported"]) == ("unverified", "passed")
    seen = [message["content"] for message in upstream.bodies[-1]["messages"] if message["role"] == "assistant"]
    assert seen == [WRONG_EDIT, CLAIM, RIGHT_EDIT]


@pytest.mark.parametrize("route", ["snippets", "repo"])
def test_continues_chat_is_gated_by_the_tests_in_its_prompt(proxy, upstream, root, route):
    upstream.script(WRONG, RIGHT)
    text, report = proxy.ask(
        route, [s.continue_rules("chat"), user(f"```python\n{s.CODE}\n```", "Fix add.")], stream=True
    )
    assert text == RIGHT
    assert steps(report) == [("small", "first", "wrong_answer"), ("small", "repair", "passed")]


def assert_streams_live(upstream, proxy, route, messages, reply):
    """The model keeps back the rest until the client has the first piece, or else until the test gives up."""
    upstream.script(Say(reply, hold=(released := threading.Event())))
    giving_up = threading.Timer(20, released.set)
    giving_up.start()
    chunks = proxy.client.chat.completions.create(model=route, messages=messages, stream=True)
    pieces = filter(None, (choice.delta.content for chunk in chunks for choice in chunk.choices))
    first, was_buffered = next(pieces), released.is_set()
    released.set()
    giving_up.cancel()
    assert (was_buffered, first + "".join(pieces), len(upstream.received)) == (False, reply, 1)


@pytest.mark.parametrize("route", ["snippets", "repo"])
@pytest.mark.parametrize("turn", [s.CONTINUE_APPLY, s.CONTINUE_EDIT, s.CONTINUE_AUTOCOMPLETE])
def test_continues_apply_edit_and_autocomplete_are_never_buffered(proxy, upstream, root, route, turn):
    assert_streams_live(upstream, proxy, route, turn.messages, WRONG)


def test_a_snippet_in_continues_chat_is_not_taken_for_an_edit(proxy, upstream, root):
    assert_streams_live(upstream, proxy, "repo", s.CONTINUE_CHAT.messages, f"cart.py\n```python\n{shop.BUGGY}\n```")


@pytest.mark.parametrize("route", ["snippets", "repo"])
def test_autocomplete_by_the_completions_api_passes_through(proxy, upstream, route):
    upstream.script(WRONG)
    answer = proxy.http.post("/completions", json={"model": route, "prompt": f"<|fim_prefix|>{s.CODE}"})
    assert answer.status_code == 200
    assert [received.path for received in upstream.received] == ["/v1/completions"]


def test_the_manuals_plugin(proxy, upstream, root):
    (proxy.folder / "test_tinker.py").write_text(ITS_TEST)
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "test_tinker.py"], cwd=proxy.folder, capture_output=True
    )
    assert b"1 passed" in ran.stdout

    upstream.script("Nothing to do.")
    proxy.http.post(
        "/chat/completions", json={"model": "repo", "messages": [user(s.ASK)]}, headers={"user-agent": "tinker/1"}
    )
    assert proxy.rows(1)[0]["agent"] == "tinker"
