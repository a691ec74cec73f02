"""The baseline is taken while the model thinks. Here git stands still for as long as a file exists."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.proxy import SANDBOX, Proxy, until
from tests.verify.task.shop import MENDED, TEST, TOOLS, ScriptedAgent, stock, writes

pytestmark = pytest.mark.slow


def test_the_model_is_asked_at_once_but_the_agent_gets_nothing_before_the_baseline(tmp_path, upstream):
    root, hold, git = stock(tmp_path / "shop"), tmp_path / "hold", tmp_path / "git"
    git.write_text(f'#!/bin/sh\nwhile [ -e "{hold}" ]; do sleep 0.05; done\nexec {shutil.which("git")} "$@"\n')
    git.chmod(0o755)
    config = {
        "models": {"m": {"base_url": upstream.url}},
        "routes": {"gated": {"policy": "repair", "model": "m", "workspace": {"root": "shop", "test": TEST}}},
        "sandbox": SANDBOX | {"kind": "bubblewrap"},
    }
    with (
        Proxy(tmp_path, config, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}) as proxy,
        ThreadPoolExecutor() as pool,
    ):

        def first_byte(stream):
            body = {"model": "gated", "messages": [{"role": "user", "content": "Fix it."}], "tools": TOOLS}
            with proxy.http.stream("POST", "/chat/completions", json=body | {"stream": stream}) as response:
                return next(response.iter_bytes())

        for stream in (True, False):
            upstream.script(writes(MENDED))
            hold.touch()
            reply = pool.submit(first_byte, stream)
            until(lambda: upstream.received)
            time.sleep(0.5)
            is_early = reply.done()
            hold.unlink()
            assert (is_early, bool(reply.result())) == (False, True)
        upstream.script(writes(MENDED), "Done.")
        assert ScriptedAgent(proxy, "gated", root, stream=True).do()[1]["verdict"] == "passed"
