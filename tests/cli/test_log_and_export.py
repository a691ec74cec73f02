import csv
import io
import json
import subprocess

import pytest

from tests.support.proxy import COMMAND, RIGHT, WRONG, run

pytestmark = pytest.mark.slow

REQUESTS = (
    "id started_at route policy key session tags experiment arm run task_id test_source verdict reason model "
    "attempts prompt_tokens cached_tokens completion_tokens usd joules seconds correct"
)
ATTEMPTS = (
    "request_id number model action verdict failure prompt_tokens cached_tokens completion_tokens usd joules "
    "seconds correct"
)


@pytest.fixture(scope="module")
def request_id(proxy, upstream):
    upstream.script(WRONG.replace("a * b", "a * b  # \x1b[2J"), RIGHT)
    return proxy.ask("feedback", passgate={"task_id": "=1+1", "tags": {"team": "a"}})[1]["id"]


def test_serve_prints_a_line_for_each_request(proxy, request_id):
    proxy.wait_for(rf"{request_id[:8]}  passed +feedback -> small, 2 attempts, 200\+40 tokens, \$0.000280")


def test_log_tells_a_requests_story(proxy, request_id):
    story = run("log", request_id[:8], cwd=proxy.folder).stdout
    for words in ("1. first on small: failed, wrong_answer", "expected: 5", "actual: 6", "2. repair", "<- served"):
        assert words in story
    assert "\x1b" not in story and "\\x1b[2J" in story
    told = json.loads(run("log", request_id, "--json", cwd=proxy.folder).stdout)
    assert [attempt["verdict"] for attempt in told["attempts"]] == ["failed", "passed"]


def test_log_refuses_an_unknown_id(proxy):
    done = run("log", "zz", cwd=proxy.folder)
    assert (done.returncode, done.stderr) == (2, 'no id begins with "zz"\n')


def test_log_follows(proxy, upstream, request_id):
    command = [*COMMAND, "log", "--follow", "-n", "1"]
    with subprocess.Popen(command, cwd=proxy.folder, stdout=subprocess.PIPE, text=True) as follower:
        try:
            follower.stdout.readline()
            upstream.script(RIGHT)
            assert proxy.ask("single")[1]["id"][:8] in follower.stdout.readline()
        finally:
            follower.terminate()


@pytest.mark.parametrize(("table", "columns"), [("requests", REQUESTS), ("attempts", ATTEMPTS)], ids=lambda v: v[:8])
def test_export_leads_with_the_contracts_columns(proxy, request_id, table, columns):
    header = run("export", table, cwd=proxy.folder).stdout.partition("\n")[0].split(",")
    assert header[: len(columns.split())] == columns.split()


def test_export_keeps_null_apart_from_zero_and_text_apart_from_formulas(proxy, request_id):
    rows = csv.DictReader(io.StringIO(run("export", "requests", cwd=proxy.folder).stdout))
    row = next(row for row in rows if row["id"] == request_id)
    assert (row["joules"], row["task_id"], row["tags"], row["attempts"]) == ("", "'=1+1", '{"team": "a"}', "2")
    run("export", "requests", "-o", "out.jsonl", cwd=proxy.folder)
    lines = map(json.loads, (proxy.folder / "out.jsonl").read_text().splitlines())
    row = next(row for row in lines if row["id"] == request_id)
    assert (row["joules"], row["task_id"], row["test_source"]) == (None, "=1+1", "prompt")
    assert row["started_at"].endswith("+00:00")
