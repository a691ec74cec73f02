"""`Watched.lines` fails on any line of either stream that is not JSON."""

import json
import socket
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest

from tests.support.proxy import CHAT, WRONG, run, until
from tests.support.upstream import Say, Upstream
from tests.telemetry.instruments import Watched
from tests.telemetry.test_spans import traced

pytestmark = pytest.mark.slow


def lines_of(proxy, trace, last):
    def own():
        return [line for line in proxy.lines if line.get("trace_id") == trace]

    until(lambda: any(line["logger"] == last for line in own()))
    return own()


def test_whatever_is_said_during_a_request_is_json_and_names_it(proxy, upstream):
    upstream.script(WRONG)
    trace, response = traced(proxy, "noisy")
    lines = lines_of(proxy, trace, "passgate.request")
    assert {line["request_id"] for line in lines} == {response.headers["x-passgate-id"]}
    said = {line["logger"]: line for line in lines}
    assert [said[name]["message"] for name in ("stdout", "stderr", "library")] == [
        "printed\nin two lines",
        "complained",
        "logged",
    ]
    assert said["passgate"]["exception"].startswith("Traceback")
    assert said["passgate.request"].items() >= {("verdict", "failed"), ("prompt_tokens", 100), ("joules", None)}
    assert "Write a Python" not in json.dumps(said["passgate.request"])
    assert datetime.fromisoformat(said["library"]["time"]).tzinfo == UTC
    assert any("ZeroDivisionError" in line.get("exception", "") for line in proxy.lines)
    assert any("UserWarning: warned" in line["message"] for line in proxy.lines)


def test_a_fault_in_the_search_for_tests_names_its_request(proxy, upstream):
    upstream.script("Hm.")
    trace, _ = traced(proxy, "single", [{"role": "user", "content": "break the reading"}])
    until(lambda: any("break the reading" in line.get("exception", "") for line in lines_of(proxy, trace, "library")))
    assert len({line["request_id"] for line in lines_of(proxy, trace, "library")}) == 1


def test_a_verdict_that_follows_the_reply_names_its_request(proxy, upstream):
    upstream.script(WRONG)
    trace, response = traced(proxy, "observed")
    [line] = lines_of(proxy, trace, "passgate.request")
    assert (line["request_id"], line["verdict"]) == (response.headers["x-passgate-id"], "failed")


def test_uvicorns_traceback_names_its_request(proxy, upstream):
    upstream.script("Hm.")
    trace, response = traced(proxy, "small", CHAT, passgate={"task_id": "break the reply"})
    lines_of(proxy, trace, "uvicorn.error")
    request, broke = sorted(lines_of(proxy, trace, "passgate.request"), key=lambda line: line["logger"])
    assert (response.status_code, broke["request_id"]) == (500, request["request_id"])
    assert broke["exception"].endswith("RuntimeError: CANARY")


def test_uvicorns_own_lines(proxy):
    with socket.create_connection(("127.0.0.1", urlsplit(proxy.url).port)) as connection:
        connection.sendall(b"not http\r\n\r\n")
        connection.recv(100)
    [line] = until(lambda: [line for line in proxy.lines if "Invalid HTTP" in line["message"]])
    assert (line["logger"], line["level"], "request_id" in line) == ("uvicorn.error", "warning", False)


def test_without_spans_the_trace_is_the_clients(tmp_path):
    with Upstream(lambda _: Say("Hm.")) as upstream:
        with Watched(tmp_path, {"models": {"m": {"base_url": upstream.url}}}) as proxy:
            trace, _ = traced(proxy, "m", CHAT)
            proxy.post("m", CHAT)
        assert upstream.received[0].headers["traceparent"].split("-")[1] == trace
    assert [line.get("trace_id") for line in proxy.lines if line["message"] == "request"] == [trace, None]


@pytest.mark.parametrize(("arguments", "cause"), [([], "passgate.yaml:1"), (["--upstream", "nonsense"], "--upstream")])
def test_a_start_that_fails_says_why_in_json(tmp_path, arguments, cause):
    (tmp_path / "passgate.yaml").write_text("modles: {}\nrootes: {}")
    done = run("serve", "--log-format", "json", *arguments, cwd=tmp_path)
    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert (done.returncode, done.stdout, lines[-1]["level"]) == (2, "", "error")
    assert cause in lines[-1]["message"]
