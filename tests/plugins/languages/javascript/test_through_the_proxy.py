"""The openai SDK, a real proxy and Docker, in front of a scripted model."""

import pytest

from tests.support.proxy import Proxy, steps
from tests.support.sandboxes import require_engine
from tests.support.upstream import Upstream

pytestmark = pytest.mark.slow

ASK = [{"role": "user", "content": "Write a JavaScript function add.\n\nassert(add(2, 3) == 5)"}]
RIGHT = "```js\nconst add = (a, b) => a + b;\n```"


def test_a_repair_is_shown_both_values_and_rust_is_served_unverified(tmp_path):
    require_engine()
    with Upstream() as upstream:
        config = {
            "models": {"small": {"base_url": upstream.url}},
            "routes": {"coder": {"policy": "repair", "model": "small", "attempts": 3}},
        }
        with Proxy(tmp_path, config) as proxy:
            upstream.script(RIGHT.replace("+", "*"), RIGHT)
            text, gate_info = proxy.ask("coder", ASK)
            assert (text, steps(gate_info)) == (
                RIGHT,
                [("small", "first", "wrong_answer"), ("small", "repair", "passed")],
            )
            assert "Input: add(2, 3)\nExpected: 5\nActual: 6" in upstream.bodies[1]["messages"][-1]["content"]

            upstream.script("fn add() {}")
            ask = [{"role": "user", "content": "Write add."}]
            _, gate_info = proxy.ask("coder", ask, passgate={"tests": "assert_eq!(add(2, 3), 5);"})
            assert steps(gate_info) == [("small", "first", "unverified")]
            assert "'rust' is not supported" in gate_info["reason"]
