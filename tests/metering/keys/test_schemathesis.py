"""Requests drawn from the OpenAPI document, valid and not, with a scripted model behind the proxy."""

import os
import subprocess
import sys

import pytest

from tests.support.keys import Key
from tests.support.proxy import Proxy, until
from tests.support.upstream import Say

pytestmark = pytest.mark.slow

EXAMPLES = int(os.environ.get("PASSGATE_SCHEMA_EXAMPLES", "10"))


def test_schemathesis_finds_no_5xx(upstream, tmp_path):
    upstream.answer = lambda body: Say("hi")
    key = Key(f"sqlite:///{tmp_path}/passgate.db", "--role", "admin", "--usd", 10**6, "--rpm", 10**6)
    model = {"base_url": upstream.url, "price": {"input": 1, "output": 1}}
    config = {"models": {"plain": model}, "routes": {"gated": {"policy": "resample", "model": "plain"}}}
    # Left to chance, no request would name a model, and none would get past the first check.
    (tmp_path / "hooks.py").write_text(
        "import schemathesis\n"
        "@schemathesis.hook\n"
        "def before_call(context, case, kwargs):\n"
        "    if isinstance(case.body, dict) and 'outcomes' not in case.path:\n"
        "        if isinstance(name := case.body.get('model', ''), str) and len(name) % 5 != 4:\n"
        "            case.body['model'] = ('plain', 'gated')[len(repr(case.body)) % 2]\n"
    )
    with Proxy(tmp_path, config) as proxy:
        origin = proxy.url.removesuffix("/v1")
        until(lambda: proxy.http.get(f"{origin}/ready").status_code == 200)
        command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
        command += [f"{origin}/passgate/openapi.json", "--header", f"Authorization: Bearer {key.secret}"]
        command += ["--checks", "not_a_server_error,content_type_conformance,response_schema_conformance"]
        command += ["--phases", "fuzzing", "--mode", "all", "--max-examples", str(EXAMPLES), "--seed", "7"]
        env = os.environ | {"SCHEMATHESIS_HOOKS": "hooks", "PYTHONPATH": str(tmp_path)}
        done = subprocess.run([*command, "--generation-database", "none"], cwd=tmp_path, env=env, capture_output=True)
        assert done.returncode == 0, done.stdout.decode()[-6000:] + "".join(proxy.output)[-3000:]
        assert {"plain", "gated"} <= {row["route"] for row in proxy.rows() if row["attempts"]}
        assert "Traceback" not in "".join(proxy.output)
