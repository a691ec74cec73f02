"""A Java request through the real proxy, in front of a scripted model."""

import pytest

from tests.plugins.languages.java.support import adding, fenced
from tests.support.proxy import Proxy, steps
from tests.support.sandboxes import require_engine
from tests.support.upstream import Upstream

TESTS = """
class SolutionTest {
    @Test
    void adds() {
        assertEquals(5, new Solution().add(2, 3));
    }
}
"""


@pytest.mark.slow
def test_a_repair_is_shown_javacs_message_and_then_the_values(tmp_path):
    require_engine()
    right = adding("return a + b;")
    with Upstream() as upstream:
        config = {
            "models": {"small": {"base_url": upstream.url}},
            "routes": {"feedback": {"policy": "repair", "model": "small", "attempts": 3}},
            "sandbox": {"kind": "docker", "pool": 1},
        }
        upstream.script(adding("return a + c;"), adding("return a * b;"), right)
        with Proxy(tmp_path, config) as proxy:
            ask = [{"role": "user", "content": f"Write a Java class that passes this test.\n\n{fenced(TESTS)}"}]
            text, summary = proxy.ask("feedback", ask)
    assert text == right
    assert [ending for _, _, ending in steps(summary)] == ["compile", "wrong_answer", "passed"]
    _, second, third = (body["messages"][-1]["content"] for body in upstream.bodies)
    assert "error: cannot find symbol; symbol: variable c; location: class Solution, in `return a + c;`" in second
    assert "Expected: 5\nActual: 6" in third
